"""The trainer, which advances one run and keeps its checkpoints, and work beside its updates."""

import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import jax
import numpy as np

from tether.algorithms.onpolicy.learner import OnPolicyLearner
from tether.errors import InputError, RunStopped
from tether.nn import Policy
from tether.rollout import EpisodeTotals, Rollout
from tether.runtime.trees import take
from tether.settings import Progress, build, to_data
from tether.spec import EnvSpec, VecEnv
from tether.store import RunFolder, SavedPolicy, write_policy
from tether.store.checkpoint import Checkpoint, is_storable, read_checkpoint, write_checkpoint
from tether.store.folder import BEST, CONFIG, POLICY, read_metrics
from tether.store.policy_file import as_seen, check_same_task
from tether.training import teams
from tether.training.config import Config
from tether.training.config_files import stored_in
from tether.training.evaluation.best_policy import (
    RECENT_EPISODES,
    BestPolicies,
    ScoredPolicy,
    last_episodes,
    safe_return,
)
from tether.training.evaluation.evaluator import Evaluator, eval_metrics
from tether.training.logging.metrics import (
    LogLine,
    RunCounters,
    episode_metrics,
    task_metrics,
    unmet_limits,
)
from tether.training.multi_team import MultiTeamLearner, MultiTeamState, designs
from tether.training.warm_start import warm_started

_TINY_BATCH = 128


class SideTask(Protocol):
    """Work that is done beside each update, and that may spend some of the run's steps itself."""

    updates: int
    """How many updates training gets. The steps that they leave are the side task's.

    It may change as the run goes on, but never to more than it was at first.
    """

    @property
    def total(self) -> int:
        """The steps that the run is expected to take, training's included."""

    @property
    def steps(self) -> int:
        """The steps spent so far, training's included."""

    @property
    def displayed_metrics(self) -> Sequence[str]:
        """The names of the counts from `on_update` that the progress line shows."""

    def on_update(self, acted: SavedPolicy, rollout: Rollout, metrics: LogLine, /) -> LogLine:
        """Given a rollout, its policy and its episodes' metrics, it returns more metrics to log.

        The update is running meanwhile, so a program on the same device would wait for it.
        """

    def revised(self, policy: Policy, /) -> Policy:
        """The policy that training goes on with, given the one that the update has made."""

    def state_dict(self, updates: int) -> Mapping[str, object] | None:
        """Its arrays after that many updates, or None if it has been stopped past that point."""

    def load_state_dict(self, checkpoint: Checkpoint, like: SavedPolicy, /) -> None:
        """Restore what `state_dict` gave, which the checkpoint holds under "company"."""


class _TrainState(NamedTuple):
    """It is replaced after each finite update, so Ctrl-C always finds a consistent state."""

    learner_state: MultiTeamState
    best: BestPolicies
    """It always holds one entry, which is a placeholder until a policy has met its limits."""
    recent: EpisodeTotals
    """The last `RECENT_EPISODES` episodes, which make up for an update in which few ended."""
    counters: RunCounters


class Trainer:
    """One run: it makes an update at a time, logs it, and writes checkpoints and policies.

    The config must be `sized`. `num_runs` is how many such runs are in memory at once.
    """

    def __init__(
        self,
        task: VecEnv,
        config: Config,
        first: SavedPolicy | Policy | None = None,
        evaluator: Evaluator | None = None,
        side_task: SideTask | None = None,
        num_runs: int = 1,
    ) -> None:
        self.config, self._env, self._task = config, task, task.spec
        self._evaluator, self._side_task = evaluator, side_task
        self.displayed_metrics = side_task.displayed_metrics if side_task else ()
        self._regrouping = teams.regrouping(config, task.spec)
        env = as_seen(task, self._regrouping, config.centralised)
        self._spec, self._learners = env.spec, teams.learners(config, env.spec)
        on_policy = any(isinstance(x, OnPolicyLearner) for x in self._learners.values())
        if on_policy and config.batch < _TINY_BATCH:
            warnings.warn(
                f"{config.batch} steps an update are too few to learn from. "
                "Raise --steps, --envs or --rollout-steps.",
                stacklevel=1,
            )
        self.enforced = any(learner.limits for learner in self._learners.values())
        self.metrics: LogLine = {}
        if isinstance(first, SavedPolicy):
            first = warm_started(first, env.spec, designs(self._learners))
        self._learner = MultiTeamLearner(env, self._learners, config, num_runs)
        state = self._learner.start(first)
        best = BestPolicies(1, (ScoredPolicy(state.on.policy),))
        recent = jax.device_get(EpisodeTotals.empty(env.spec, RECENT_EPISODES))
        self._state = _TrainState(state, best, recent, RunCounters({}))
        self._keys = np.random.SeedSequence(config.seed).generate_state(2 * self.updates)
        self._checkpointed, self.earlier_seconds = -1, 0.0
        self.stopped = False

    @property
    def updates(self) -> int:
        side_task, config = self._side_task, self.config
        return side_task.updates if side_task else config.steps // config.batch

    @property
    def total(self) -> int:
        """The run's steps."""
        return self._side_task.total if self._side_task else self.updates * self.config.batch

    @property
    def finished(self) -> bool:
        return self.stopped or self._state.counters.updates >= self.updates

    @property
    def has_buffer(self) -> bool:
        """Whether it has a replay buffer, with which a stop in an update leaves no checkpoint."""
        return self._state.learner_state.off is not None

    @property
    def saved(self) -> SavedPolicy:
        return self.snapshot()()

    def snapshot(self) -> Callable[[], SavedPolicy]:
        """A function that gives the present policy, and copies it only when it is called."""
        policy, counters = self._state.learner_state.on.policy, self._state.counters
        return lambda: self._as_saved(jax.device_put(jax.device_get(policy)), counters)

    def stop(self) -> None:
        """Make no more updates. A run that has made them all does not count as stopped."""
        self.stopped = self._state.counters.updates < self.updates

    def begin(self, folder: RunFolder) -> None:
        self.folder = folder
        folder.open(stored_in(folder.path, teams.record(self.config)))
        folder.start_log()
        self.save()

    def resume(self, folder: RunFolder) -> None:
        """Go on from the folder's checkpoint, or from the start if there never was one."""
        self.folder, checkpoint = folder, read_checkpoint(folder.path)
        if checkpoint:
            self._state = self._restored(checkpoint)
            self._checkpointed = self._state.counters.updates
            self.earlier_seconds = self._state.counters.seconds
            if self._side_task:
                self._side_task.load_state_dict(checkpoint, self.saved)
        elif (folder.path / POLICY).exists() or read_metrics(folder.path):
            raise InputError(
                f"{folder.path} has no checkpoint. Begin a new run from its policy with --from."
            )
        done = self._state.counters.updates * self.config.batch
        done = self._side_task.steps if self._side_task else done
        if done > self.config.steps:
            raise InputError(
                f"the run has taken {done:,} steps already. --steps is its new total, so raise it."
            )
        with folder.writing():
            folder.write_json(CONFIG, stored_in(folder.path, teams.record(self.config)))
        self.metrics = {**(folder.start_log(done) or [{"steps": done}])[-1]}
        self.save()

    def advance(self, seconds: Callable[[], float]) -> None:
        """Collect, check, update and report. `seconds` tells the time spent in this command."""
        config, (state, best, recent, counters) = self.config, self._state
        update, steps = counters.updates, (counters.updates + 1) * config.batch
        progress = Progress(update / self.updates, steps - config.batch, update, counters.episodes)
        warming_up = state.off is not None and not state.off.updates  # Its actions are random.
        key = jax.device_put(self._keys[2 * update : 2 * update + 2])
        state, (acted, rollout, learned) = self._learner.collect(state, progress, key)
        indices = tuple((prefix, tuple(x.rows)) for prefix, x in self._learners.items() if prefix)
        played = episode_metrics(rollout, self._spec, config.limits, indices)
        state, more, finite = self._learner.learn(state, rollout, progress, key)
        counters, means = counters.after(jax.device_get(played))
        means |= task_metrics(self._env)
        beside: LogLine = {}
        if self._side_task:
            beside = self._side_task.on_update(self._as_saved(acted, counters), rollout, means)
        learned, finite = jax.device_get((learned | more, finite))
        if not finite or not all(map(math.isfinite, learned.values())):
            raise RunStopped(
                f"update {update + 1} gave values that are not finite. Scale "
                "the rewards and observations down, or lower the learning rates."
            )
        if self._side_task:
            policy = self._side_task.revised(state.on.policy)
            state = state._replace(on=state.on._replace(policy=policy))
        counters = counters._replace(seconds=self.earlier_seconds + seconds())
        metrics: LogLine = {
            "steps": steps,
            "episodes": counters.episodes,
            "seconds": counters.seconds,
            "steps_per_second": steps / counters.seconds if counters.seconds else None,
            "cpu_seconds": time.process_time(),
            **means,
            **{name: float(value) for name, value in learned.items()},
        }
        latest = self._as_saved(state.on.policy, counters)
        if self._side_task:
            metrics |= beside
        elif self._evaluator:
            if totals := self._evaluator(latest, steps, update + 1 == self.updates):
                metrics |= eval_metrics(totals, self._spec, config.limits)
                metrics |= self._evaluator.task_metrics
                if self._evaluator.env is self._env:  # It has ended the episode under way.
                    state = self._learner.with_fresh_episodes(state, update + 1)
                score = safe_return(totals, self._spec, config.limits)
                best = best.offer(latest.policy, score, steps)
                recent = last_episodes(recent, totals, RECENT_EPISODES)
        elif not warming_up and len((ended := _ended_episodes(rollout)).length):
            scored = last_episodes(recent, ended, max(len(ended.length), RECENT_EPISODES))
            best = best.offer(acted, safe_return(scored, self._spec, config.limits), progress.steps)
            recent = last_episodes(recent, ended, RECENT_EPISODES)
        if best.entries[0].steps >= 0:
            metrics["best_steps"] = best.entries[0].steps
        self.folder.log(metrics)
        self._state, self.metrics = _TrainState(state, best, recent, counters), metrics

    def save(self) -> None:
        """Write the policies and the checkpoint of the last finite update."""
        (best,), counters = self._state.best.entries, self._state.counters
        with self.folder.writing():  # The policies are small, so a full disk spares them longest.
            if counters.updates:
                write_policy(self.folder.path / POLICY, self.saved)
            if best.steps >= 0:
                write_policy(self.folder.path / BEST, self._as_saved(best.policy, counters))
            if self._checkpointed != counters.updates:
                self._write_checkpoint()

    def _write_checkpoint(self) -> None:
        """It writes none if a stop in the middle of an update has used up a part of the state."""
        state, best, recent, counters = self._state
        buffer = state.off.replay_state.replay_buffer if state.off else None
        if buffer and buffer.written.is_deleted():
            return
        side_state = self._side_task.state_dict(counters.updates) if self._side_task else None
        if self._side_task and side_state is None:
            return
        trees = {
            "on": state.on,
            "off": state.off,
            "champion": best.entries[0]._asdict() | {"recent": recent},
            "company": side_state,
            "collector": state.collector if is_storable(state.collector) else None,
        }
        notes = {"journal": counters._asdict(), "task": to_data(self._task)}
        written = int(buffer.written) if buffer else 0
        rows = {"off/stock/ring/rows/": written, "off/stock/images/frames/": written + 1}
        write_checkpoint(self.folder.path, trees, notes, rows)
        self._checkpointed = counters.updates

    def remarks(self) -> list[str]:
        """What a finished run should be warned of."""
        if not self._state.counters.episodes:
            remedy, horizon = "Give the task a time limit", self._task.horizon
            if horizon:
                remedy = f"Raise --steps or lower --envs, so that each takes {horizon:,} steps"
            return [f"no episode ended in the whole run. {remedy}."]
        lines = read_metrics(self.folder.path) if self.enforced else []
        return [
            sentence
            for prefix, learner in self._learners.items()
            for sentence in unmet_limits(lines, learner.limits, prefix)
        ]

    def _as_saved(self, policy: Policy, counters: RunCounters) -> SavedPolicy:
        centralised = self.config.centralised
        return SavedPolicy(policy, self._task, centralised, self._regrouping, counters.masked)

    def _restored(self, checkpoint: Checkpoint) -> _TrainState:
        check_same_task(build(EnvSpec, checkpoint.notes["task"]), self._task, with_state=True)
        (state, best, recent, _), counters = self._state, RunCounters(**checkpoint.notes["journal"])
        on, off = checkpoint.restored("on", state.on), checkpoint.restored("off", state.off)
        state = MultiTeamState(on, off, state.collector)
        if is_storable(state.collector) and checkpoint.has("collector", state.collector):
            state = state._replace(collector=checkpoint.restored("collector", state.collector))
        elif counters.updates:
            state = self._learner.with_fresh_episodes(state, counters.updates)
        best_entry = checkpoint.restored("champion", best.entries[0])
        recent = checkpoint.restored("champion/recent", recent)
        best = replace(best, entries=(best_entry,))
        return _TrainState(self._learner.placed(state), best, recent, counters)


def _ended_episodes(rollout: Rollout) -> EpisodeTotals:
    totals, *flags = jax.device_get((rollout.totals, rollout.terminated, rollout.truncated))
    ended: EpisodeTotals = take(totals, np.logical_or(*flags))
    return ended
