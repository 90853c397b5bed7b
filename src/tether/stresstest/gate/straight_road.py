"""The gate's bench for a run without an environment, whose episodes an `EpisodeRunner` plays."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tether.driving.attack_task import ATTACKERS, AttackTask
from tether.driving.registry import parse_scenario, with_highway_config
from tether.driving.scenario import Scenario, ScenarioSource
from tether.errors import InputError, located
from tether.settings import tidy_keys
from tether.spec import Observation
from tether.store import SavedPolicy, read_policy
from tether.store.folder import CONFIG, POLICY
from tether.stresstest.analysis.avoidability import AvoidabilitySearch
from tether.stresstest.analysis.classification import Kind
from tether.stresstest.analysis.crashes import Crash, judge, verdicts
from tether.stresstest.analysis.explanations import describe_crash
from tether.stresstest.analysis.probing import traces_of
from tether.stresstest.cases.case_file import StoredCase, parse_case
from tether.stresstest.cases.commands import replay_command
from tether.stresstest.cases.replay_result import ReplayResult, replay_cases
from tether.stresstest.episodes.attacker_policies import (
    AttackerPolicy,
    random_lawful,
    steady,
    trained,
)
from tether.stresstest.episodes.concrete_scenario import stacked
from tether.stresstest.episodes.runner import (
    EpisodeRunner,
    Episodes,
    Histories,
    RecordedVictim,
    draw_starts,
)
from tether.stresstest.gate.bench import Drive, History, SearchFindings, Trial, TrialOutcome
from tether.stresstest.gate.stored_run import FailureGroup, StoredRun
from tether.stresstest.search.archive import Failure, FailureArchive
from tether.stresstest.search.go_explore import GoExplore
from tether.stresstest.victims import Victim, load_victim, victim_reference
from tether.stresstest.victims.remote import victim_loader
from tether.stresstest.warm_up import warming_up

_MOST_SHIFT_M, _MOST_CASES = 1.5, 16
_RECORDED, _TRAINED, _RANDOM = range(3)
_TEAM_SHARES, _KEEPS_TO_THE_RECORD = (0.4, 0.3, 0.3), 0.4
"""Who drives the attackers after a hand-over, and the share that go on as recorded even so."""


@contextlib.contextmanager
def straight_road_bench(
    run: StoredRun,
    victim: object,
    batched: bool,
    highway_config: ScenarioSource | None,
    timeout_s: float | None,
) -> Iterator[tuple["StraightRoadBench", list[FailureGroup[StoredCase]]]]:
    """The bench, and the run's groups of failures."""
    with located(str(run.path / CONFIG)):
        options = tidy_keys(run.config.get("task_options", {}))
        scenario = old = parse_scenario(options.get("scenario", "default")).under()
    if highway_config is not None:
        scenario = with_highway_config(highway_config)(old)
    if (scenario.victim_spaces.action, scenario.actions) != (old.victim_spaces.action, old.actions):
        raise InputError(
            f"--highway-config gives the victim other actions than {run.path} had. A gate hands "
            "over from the old actions, so give the run's own action settings. For another action "
            "space, run `tether stress` on the new victim."
        )

    def parse(data: dict[str, Any], line: int) -> tuple[StoredCase, int]:
        case = parse_case(data, line, None)
        if (case.scenario.starts, case.scenario.road) != (old.starts, old.road):
            raise InputError("this case is from another scenario than the run's. Remove it.")
        return replace(case, scenario=scenario), len(case.actions)

    groups, team = run.groups(parse), _team(run.path, scenario)
    with victim_loader(victim, batched, timeout_s, None) as load:
        driver = reference if isinstance(reference := victim_reference(victim), str) else None
        with warming_up(AttackTask(scenario, driver)):  # A victim's own process is slow to start.
            loaded = load(scenario.victim_spaces)
        for warning in loaded.warnings:
            warnings.warn(warning, stacklevel=1)
        yield StraightRoadBench(scenario, loaded, team), groups


def _team(run: Path, scenario: Scenario) -> SavedPolicy:
    if not (run / POLICY).is_file():
        raise InputError(f"{run} lacks {POLICY}, which holds its attackers. Restore it.")
    saved = read_policy(run / POLICY)
    own = [group for group in AttackTask(scenario).spec.groups if group.name == ATTACKERS]
    if list(saved.task.groups) != own:
        raise InputError(f"{run / POLICY} does not hold this run's attackers. Restore it.")
    return saved


class StraightRoadBench:
    """A `Bench`. `team` is the run's trained attackers."""

    simulator: Literal["compiled", "highway-env"] = "compiled"

    def __init__(self, scenario: Scenario, victim: Victim, team: SavedPolicy) -> None:
        self.victim, self._scenario, self._team = victim, scenario, team
        self._task = task = AttackTask(scenario, victim.driver)
        self._runner = EpisodeRunner(task, victim.policy, victim.batched)
        self.decision_s, self.width = scenario.timing.decision_s, self._runner.width
        self.handling, self.action_space = task.simulator.handling, scenario.victim_spaces.action
        self.speed_range = (self.handling or scenario.actions).speed_range

    def play(self, trials: Sequence[Trial[StoredCase]]) -> list[TrialOutcome]:
        batches = (trials[x : x + self.width] for x in range(0, len(trials), self.width))
        return [outcome for batch in batches for outcome in self._outcomes(batch)]

    def histories_of(self, victim: object, cases: Sequence[StoredCase]) -> list[History] | None:
        old = load_victim(victim, self._scenario.victim_spaces)
        if not old.driver and cases[0].victim_sha256 not in old.fingerprints:
            return None
        runner = EpisodeRunner(AttackTask(self._scenario, old.driver), old.policy)
        return [replayed.victim_actions() for replayed in replay_cases(runner, cases)]

    def search(
        self, known: Sequence[StoredCase], steps: int, seed: int, folder: Path
    ) -> SearchFindings:
        """Go-Explore, from the run's cases and its team's episodes. It stops at a valid failure."""
        runner, scenario, rng = self._runner, self._scenario, np.random.default_rng([seed, 9])
        archive, used = FailureArchive(rng), 0
        explorer, team = GoExplore(runner, archive.valid, rng), trained(self._team, rng)
        for number in itertools.count(0 if known else 1):
            count = min(max((steps - used) // scenario.horizon, 1), self.width)
            if number == 0:
                cases = known[:: -(-len(known) // count)]
                episodes, found_by = runner.replay([x.concrete() for x in cases]), "replay"
            elif number == 1:
                starts = draw_starts(scenario, max(count // 2, 1), rng)
                episodes, found_by = runner.play(team, starts), "trained"
            else:
                episodes, found_by = explorer.play(count, team), "exploration"
            archive.enter(episodes, crashes := judge(self._task, episodes), found_by)
            explorer.learn(episodes, crashes)
            used += int(episodes.length.sum())
            # A batch costs the same however few of its rows are used.
            if archive.funnel["valid"] or used >= steps or (number > 1 and count < self.width):
                break
        records = self._records(archive.valid.sample(_MOST_CASES), folder)
        played, faults, valid = (archive.funnel[x] for x in ("episodes", "at_fault", "valid"))
        return SearchFindings(used, played, valid, records, faults - valid)

    def drives(self, episodes: int, seed: int) -> list[Drive]:
        """Among the simulator's ordinary drivers. Only speed along the road counts."""
        scenario, drives = self._scenario, []
        runner, victim = self._runner.on(replace(self._task, traffic=True)), scenario.victim
        starts = draw_starts(scenario, episodes, np.random.default_rng([seed, 10]))
        for played in runner.batches(steady(scenario.actions.idle), starts):
            x, y = (values[:: scenario.timing.frames, :, victim] for values in played.frames[:2])
            lane = y[1:] / scenario.road.lane_width_m
            has_left = ((lane < -0.5) | (lane > scenario.road.lanes - 0.5)).cumsum(axis=0) > 0
            speeds = np.where(has_left, 0, np.diff(x, axis=0) / self.decision_s)
            for row, length in enumerate(played.length - played.final_info["crash_rate"]):
                drives.append(
                    Drive(speeds[:length, row], np.delete(played.starts.speed[row], victim))
                )
        return drives

    def replay_command(self, folder: Path, cases: str) -> str:
        return replay_command(folder, cases, 1, self.victim)

    def _outcomes(self, trials: Sequence[Trial[StoredCase]]) -> list[TrialOutcome]:
        scenario, rows = self._scenario, np.arange(len(trials))
        hand_over = np.array([len(trial.history) for trial in trials])
        task, episodes = self._played(trials, hand_over)
        crashes = [x if x and x.fault else None for x in judge(task, episodes)]
        failed = self._had_a_way_out(task, episodes, crashes, hand_over)
        monitor, at = episodes.states.monitor, (np.minimum(hand_over, episodes.length), rows)
        reached = monitor.lawful[at] & ~monitor.touched[at][:, scenario.victim]
        reached &= hand_over < episodes.length
        wanted = [row for row in rows.tolist() if trials[row].traced or failed[row]]
        traces = dict(zip(wanted, traces_of(task, episodes, crashes, wanted), strict=True))
        margins = np.asarray(episodes.last_states.monitor.margin_m)
        return [
            TrialOutcome(
                int(episodes.length[row]),
                bool(reached[row]),
                crash and self._kind(Failure(episodes.concrete(row), crash, "")).rpartition("/")[0],
                bool(failed[row]),
                float(margins[row]),
                ReplayResult(task, trial.failure.case, episodes, row, None, None).victim_actions(),
                traces.get(row),
            )
            for row, (trial, crash) in enumerate(zip(trials, crashes, strict=True))
        ]

    def _played(
        self, trials: Sequence[Trial[StoredCase]], hand_over: np.ndarray
    ) -> tuple[AttackTask, Episodes]:
        scenario, runner = self._scenario, self._runner
        starts, recorded = stacked([x.failure.case.concrete() for x in trials], scenario)
        actions = np.stack([scenario.victim_spaces.blank_actions(scenario.horizon)] * len(trials))
        for own, trial in zip(actions, trials, strict=True):
            for decision, action in enumerate(trial.history[: scenario.horizon]):
                own[decision] = action
        histories: Histories | None = Histories(actions, hand_over)
        if all(trial.is_forced for trial in trials):
            runner, histories = EpisodeRunner(AttackTask(scenario), RecordedVictim(actions)), None
        is_varied = np.array([[trial.variation is not None] for trial in trials])
        rng = np.random.default_rng([trial.variation or 0 for trial in trials])
        shift_m = _MOST_SHIFT_M * rng.random(is_varied.shape) * rng.uniform(-1, 1, starts.x.shape)
        most = np.array([trial.decisions for trial in trials])
        return runner.task, runner.play(
            self._reacting(recorded, np.where(is_varied[:, 0], hand_over, scenario.horizon), rng),
            starts._replace(x=starts.x + shift_m * is_varied),
            lambda states: states.decision < most,
            histories,
        )

    def _reacting(
        self, recorded: np.ndarray, free_from: np.ndarray, rng: np.random.Generator
    ) -> AttackerPolicy:
        """From a decision on, some attackers leave the record, and none breaks a rule."""
        count, _, attackers = recorded.shape
        drivers = rng.choice(len(_TEAM_SHARES), (count, 1), p=_TEAM_SHARES)
        drivers = np.where(
            rng.random((count, attackers)) < _KEEPS_TO_THE_RECORD, _RECORDED, drivers
        )
        team, random, idle = (
            trained(self._team, rng),
            random_lawful(rng),
            self._scenario.actions.idle,
        )

        def act(decision: int, allowed: np.ndarray, observation: Observation) -> np.ndarray:
            chosen = stored = recorded[:, decision]
            if free_from.min() >= recorded.shape[1]:
                return stored
            for driver, policy in ((_TRAINED, team), (_RANDOM, random)):
                chosen = np.where(
                    drivers == driver, policy(decision, allowed, observation)[:count], chosen
                )
            lawful = np.take_along_axis(allowed[:count], chosen[..., None], axis=2)[..., 0]
            return np.where(decision < free_from[:, None], stored, np.where(lawful, chosen, idle))

        return act

    def _had_a_way_out(
        self,
        task: AttackTask,
        episodes: Episodes,
        crashes: Sequence[Crash | None],
        hand_over: np.ndarray,
    ) -> np.ndarray:
        """Where the first witness begins before the hand-over, a later one is looked for."""
        first = np.array([x.witness.decision if x and x.witness else -1 for x in crashes])
        found = np.asarray(first >= hand_over)
        if len(rows := np.flatnonzero((first >= 0) & ~found & (hand_over < episodes.length))):
            actions = episodes.stored_actions(self._scenario.actions.idle)
            contact = np.array([x.frame if x else 0 for x in crashes])[rows]
            earliest_s = hand_over[rows] * self.decision_s
            later = AvoidabilitySearch(task, episodes, actions).find(
                rows, contact, earliest_s, False
            )
            found[rows] = [witness is not None for witness in later]
        return found

    def _kind(self, failure: Failure) -> str:
        return str(Kind.of(failure, self._scenario))

    def _records(self, failures: Sequence[Failure], folder: Path) -> list[dict[str, object]]:
        """Those that recur from their stored cases, as a victim that acts at random may not."""
        cases = [StoredCase.of(self._scenario, self.victim, x.concrete) for x in failures]
        return [
            replayed.case.record(folder)
            | {"verdicts": verdicts(crash), "found_by": failure.found_by}
            | {"kind": self._kind(failure._replace(crash=crash))}
            | {"description": describe_crash(replayed.trajectory(), crash)}
            for failure, replayed in zip(failures, replay_cases(self._runner, cases), strict=True)
            if (crash := replayed.crash) and crash.valid
        ]
