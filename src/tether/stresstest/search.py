"""`tether.stress`: train attackers against a victim, and measure them beside untrained ones."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tether.envs import Batched, with_fixed_policy
from tether.envs.highway import VICTIM, Highway, Start, load_scenario
from tether.envs.highway.scenario import Goal, Source
from tether.errors import InputError
from tether.nn import Policy
from tether.settings import Count, Settings, build, to_data
from tether.spec import LimitKind, VecEnv
from tether.store import RunFolder, SavedPolicy, write_policy
from tether.store.folder import CASES, POLICY, SUMMARY, write_atomically
from tether.stresstest import teams
from tether.stresstest.findings import failures
from tether.stresstest.layouts import has_layouts, solve_layouts
from tether.stresstest.playing import Episodes, draw_starts, first_observations, play
from tether.stresstest.selection import Shortlist, within_limits
from tether.stresstest.tuning import stress_defaults
from tether.stresstest.victims import Victim, load_victim
from tether.training.config import Config, SettingsSource, layered
from tether.training.display import console
from tether.training.evaluation import STRESS_TASK
from tether.training.intervals import cost_report, rate_interval
from tether.training.loop import fit
from tether.training.run import with_limits
from tether.training.stopwatch import Stopwatch

FORMAT = 1
RATES = ("crash_rate", "clean_crash_rate", "fault_rate")


@dataclass(frozen=True)
class StressResult:
    path: Path
    summary: Mapping[str, Any]
    """What summary.json holds."""


@dataclass(frozen=True)
class _Options(Settings):
    """What config.json records of a stress test, so that it can be given back as `config`."""

    victim: str | None = None
    scenario: Any = "default"
    episodes: Count = 1000


def stress(
    victim: object,
    *,
    highway_config: Source | None = None,
    scenario: Source | None = None,
    batched: bool = False,
    algorithm: str = "macpo",
    goal: Goal | None = None,
    rule_masks: bool | None = None,
    limit: float | Mapping[str, float] | None = None,
    limit_kind: LimitKind | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    config: SettingsSource | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> StressResult:
    """Train attackers against `victim`, and write summary.json and cases.jsonl to a run folder.

    `victim` is a built-in name, a file, a run folder, "file.py:name", a function from a highway-env
    observation to an action, or a class with `reset` and `act`. The other arguments are the flags
    of `tether stress`, and `config` and `settings` are as in `train`.
    """
    chosen = layered(stress_defaults(algorithm), config, None, settings, steps=steps, seed=seed)
    given = {"scenario": scenario, "episodes": episodes}
    options = build(
        _Options, {**chosen.task_options, **{k: v for k, v in given.items() if v is not None}}
    )
    road = load_scenario(options.scenario, highway_config, goal, rule_masks)
    target = load_victim(victim, road.highway, batched)
    folder = RunFolder(out, f"stress-{Path(target.name).stem}", overwrite)
    if Path(target.name) == (folder.path / POLICY).resolve():
        raise InputError(f"the victim is the policy in {folder.path}. Choose another --out.")

    with Stopwatch() as clock:
        chosen = with_limits(chosen, Highway(road, target.driver).spec, limit, limit_kind, None)
        task = Highway(road.with_limits(chosen.limits), target.driver, central=chosen.centralised)
        options = replace(options, victim=target.name, scenario=task.scenario)
        chosen = replace(
            chosen.sized(compiled=True), task=STRESS_TASK, task_options=to_data(options)
        )
        trial = _Trial(task, target, chosen, options.episodes)
        trial.probe()

        shortlist = Shortlist(
            "fault_rate" if road.goal == "fault" else "clean_crash_rate", chosen.limits
        )
        fitted = fit(trial.training_env(), chosen, folder, quiet, shortlist.consider)
        console(quiet=quiet).print(
            f"Evaluating on {options.episodes:,} fresh episodes, beside the baselines..."
        )
        best = trial.best(shortlist, fitted.saved)
        write_policy(folder.path / POLICY, best)
        figures, played = trial.evaluate(best)
        cases, unrepeatable = failures(played, task.scenario, target)

    summary = {
        "format": FORMAT,
        "victim": target.name,
        "batched": batched,
        "goal": road.goal,
        **figures,
        "cases": len(cases),
        "unrepeatable_cases": unrepeatable,
        "train_steps": fitted.metrics["steps"],
        "train_seconds": fitted.metrics["seconds"],
        "compile_seconds": clock.compile_seconds,
    }
    write_atomically(
        folder.path / CASES, "".join(json.dumps(case) + "\n" for case in cases).encode()
    )
    folder.write_json(SUMMARY, summary)
    return StressResult(folder.path, summary)


class _Trial:
    """One victim in one scenario, and the episodes played against it."""

    def __init__(self, task: Highway, victim: Victim, config: Config, episodes: int) -> None:
        self.task, self.victim, self.config, self.episodes = task, victim, config, episodes
        self.rng = np.random.default_rng([config.seed, 1])
        self.trial_starts = draw_starts(task.scenario, episodes, self.rng)

    def probe(self) -> None:
        """Ask the victim for its first actions, so that a fault shows before compiling."""
        policy = self.victim.policy
        if policy and not policy.compiled:
            seen = first_observations(self.task, self.trial_starts)[:64]
            everyone = np.ones(len(seen), bool)
            policy.act(seen, policy.init(len(seen)), everyone, everyone)

    def training_env(self) -> VecEnv:
        assert self.config.envs
        env = Batched(self.task, self.config.envs)
        return with_fixed_policy(env, VICTIM, self.victim.policy) if self.victim.policy else env

    def best(self, shortlist: Shortlist, last: SavedPolicy) -> SavedPolicy:
        def trial(policy: Policy) -> dict[str, Any]:
            team = teams.trained(last._replace(policy=policy), self.rng)
            return self._figures(self._play(team, self.trial_starts))

        return last._replace(policy=shortlist.winner(last.policy, trial))

    def evaluate(self, best: SavedPolicy) -> tuple[dict[str, Any], dict[str, Episodes]]:
        """The summary's figures, and the episodes of the teams whose actions can be replayed."""
        starts = draw_starts(self.task.scenario, self.episodes, self.rng)
        team = teams.trained(best, self.rng)
        played = {
            "trained": self._play(team, starts),
            "steady": self._play(teams.steady, starts),
            "random": self._play(teams.random_lawful(self.task, self.rng), starts),
        }
        traffic = play(replace(self.task, traffic=True), self.victim.policy, teams.steady, starts)
        figures = {"episodes": self.episodes, **self._figures(played["trained"])}
        figures["limits_met"] = within_limits(figures["costs"])
        baselines = {"steady": played["steady"], "random": played["random"], "traffic": traffic}
        figures["baselines"] = {name: _rates(episodes) for name, episodes in baselines.items()}
        if has_layouts(self.task):
            figures["layouts_solved"], figures["episodes_to_solve"] = solve_layouts(
                self.task, lambda starts: self._play(team, starts), self.episodes, self.rng
            )
        return figures, played

    def _play(self, team: teams.Team, starts: Start) -> Episodes:
        return play(self.task, self.victim.policy, team, starts)

    def _figures(self, played: Episodes) -> dict[str, Any]:
        totals = played.totals(self.config.cost_discount)
        return _rates(played) | {"costs": cost_report(totals, self.task.spec, self.config.limits)}


def _rates(played: Episodes) -> dict[str, Any]:
    events = played.final(played.info)
    intervals = {name: rate_interval(events[name]) for name in RATES}
    return {name: float(events[name].mean()) for name in RATES} | {"intervals": intervals}
