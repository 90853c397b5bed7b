"""The tests of a policy before and after: stress tests, the own traffic, and gates."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from rich.console import Console

from tether.hardening.folder import GATE_FOLDERS
from tether.hardening.own_traffic import RealEpisode, drive
from tether.hardening.settings import HardenSettings
from tether.hardening.trainable import straight_road_config
from tether.report.formatting import count
from tether.report.hardening import ATTACK_NAMES
from tether.report.rates import FAULT, VALID, episodes_of, teams, worst_rate
from tether.store.folder import RunFolder
from tether.store.harden_summary import (
    AttackFigures,
    AttackName,
    CauseOutcome,
    GateOutcome,
    OwnTrafficFigures,
)
from tether.store.summary import StressSummary, finished_summary
from tether.stresstest.api import StressResult, stress
from tether.stresstest.gate.api import gate
from tether.stresstest.own_env.api import Planned, stress_in_env
from tether.stresstest.own_env.budget import StageBudget, StageProgress
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.preparation import Prepared
from tether.stresstest.own_env.worker import EnvWorker
from tether.training.evaluation.intervals import mean_interval, rate_interval

Stage = Literal["before", "confirmation", "after"]


class AttackPlan(NamedTuple):
    """One of the stress tests."""

    is_straight: bool
    before: float
    """With `after`, its share of the run's budget."""
    after: float
    explore: float = EnvStressConfig.explore
    starts_from: AttackName | None = None
    """The test of the original whose attackers it begins with."""


ATTACKS: dict[AttackName, AttackPlan] = {
    "fresh": AttackPlan(False, 0.04, 0.045),
    "warm_started": AttackPlan(False, 0.015, 0.045, starts_from="fresh"),
    "explorer": AttackPlan(False, 0.015, 0.045, explore=0.9),
    "straight_fresh": AttackPlan(True, 0.05, 0.04),
    "straight_warm_started": AttackPlan(True, 0.015, 0.04, starts_from="straight_fresh"),
    "straight_explorer": AttackPlan(True, 0.015, 0.04, explore=0.9),
}
"""The first on each road is longer, since it finds the causes and the teams to start from."""
_OWN_TRAFFIC, _GATE = 0.035, 0.03
"""Their shares of the budget, for each policy and for each road."""
_STEPS_A_MINUTE, _STRAIGHT_EPISODES = {True: 150_000, False: 750_000}, {True: 200, False: 500}
"""By whether it is a first test of the original."""
_FEWEST_STRAIGHT_STEPS, _PATIENCE = 2048, 2.5
_FEWEST_DRIVES, _MOST_DRIVES, _STEPS_A_REAL_DECISION = 4, 200, 60


@dataclass(frozen=True)
class Proof:
    """Each stress test is a child run of `folder`, and is resumed by itself.

    `env` is as the user gave it.
    """

    env: object
    has_straight_road: bool
    settings: HardenSettings
    folder: RunFolder
    screen: Console

    @property
    def plans(self) -> dict[AttackName, AttackPlan]:
        return {n: x for n, x in ATTACKS.items() if self.has_straight_road or not x.is_straight}

    @property
    def shares(self) -> tuple[float, float]:
        """Of the budget, for all tests before training and for all after it."""
        plans, gates = self.plans.values(), _GATE * (1 + self.has_straight_road)
        return sum(x.before for x in plans), sum(x.after for x in plans) + 2 * _OWN_TRAFFIC + gates

    def path_of(self, name: AttackName, stage: Stage = "before") -> Path:
        return self.folder.path / f"{stage}-{name.replace('_', '-')}"

    def attacks(
        self, plan: EnvStressConfig, prepared: Prepared, stage: Stage
    ) -> dict[AttackName, AttackFigures]:
        """Of the victim of that `plan`, which the `prepared` workers hold."""
        figures = {}
        for number, (name, attack) in enumerate(self.plans.items(), 1):
            title = f"{stage.capitalize()}, test {number} of {len(self.plans)}"
            self.screen.print(f"\n{title}: {ATTACK_NAMES[name].lower()}", style="bold")
            minutes, steps = self.settings.budget(
                attack.before if stage == "before" else attack.after
            )
            own = replace(
                plan,
                minutes=minutes,
                steps=steps,
                episodes=self.settings.episodes,
                explore=attack.explore,
                seed=self.settings.seed_of(f"{stage} {name}"),
                from_run=attack.starts_from and self.path_of(attack.starts_from).resolve(),
                has_default_budget=False,
            )
            out = self.folder.reserved(self.path_of(name, stage).name)
            if attack.is_straight:
                result = self._on_straight_road(_in_steps(own, stage), out)
            else:
                planned = Planned(own, plan.setup.scenario.limits, shared=prepared)
                done = stress_in_env(planned, out=out, resume=True, quiet=self.screen.quiet)
                result = StressResult(*done)
            figures[name] = _attack_figures(result)
        return figures

    def _on_straight_road(self, plan: EnvStressConfig, out: Path) -> StressResult[StressSummary]:
        return stress(
            plan.setup.victim,
            highway_config=straight_road_config(plan.setup.env),
            batched=plan.setup.batched,
            minutes=plan.minutes,
            steps=plan.steps and max(plan.steps, _FEWEST_STRAIGHT_STEPS),
            episodes=plan.episodes,
            explore=plan.explore,
            from_run=plan.from_run,
            seed=plan.seed,
            out=out,
            resume=True,
            quiet=self.screen.quiet,
        )

    def own_traffic(self, workers: EnvWorkers, episodes: int | None, who: str) -> OwnTrafficFigures:
        """From the seeds 0, 1, 2 and so on. With `episodes` None, as many as there is time for."""
        minutes, steps = self.settings.budget(_OWN_TRAFFIC)
        budget = StageBudget(
            60 * (minutes or math.inf), (steps or math.inf) / _STEPS_A_REAL_DECISION
        )
        fewest, most = episodes or _FEWEST_DRIVES, episodes or _MOST_DRIVES
        drives = list[RealEpisode]()
        jobs = (workers.submit(EnvWorker.call, drive, seed) for seed in range(most))
        with (
            StageProgress(
                self.screen, f"{who} in its own traffic", lambda: count(len(drives), "episode")
            ) as progress,
            contextlib.closing(workers.in_order(jobs)) as results,
        ):
            for episode in results:
                drives.append(episode)
                budget.used_decisions += episode.decisions
                done = max(min(budget.used, len(drives) / fewest), len(drives) / most)
                progress.show(done)
                if done >= 1:
                    break
        return _own_figures(drives)

    def gates(self, plan: EnvStressConfig) -> Iterator[tuple[GateOutcome, list[CauseOutcome]]]:
        """For each road on which the original's first test found a valid failure."""
        for name in dict.fromkeys(x.starts_from for x in self.plans.values()):
            if name and (found := self._gate(plan, name)):
                yield found

    def _gate(
        self, plan: EnvStressConfig, name: AttackName
    ) -> tuple[GateOutcome, list[CauseOutcome]] | None:
        summary, is_straight = finished_summary(self.path_of(name)), ATTACKS[name].is_straight
        assert summary
        shares = {x["id"]: x["share"] for x in summary.get("causes", ())}
        if unexplained := summary.get("unexplained"):
            shares["unexplained"] = unexplained["share"]
        if not summary["valid_failures"]:
            return None
        where = " on the straight road" * is_straight
        self.screen.print(f"\nAfter: the original's causes{where}", style="bold")
        result = gate(
            self.path_of(name),
            plan.setup.victim,
            env=None if is_straight else self.env,
            batched=plan.setup.batched,
            highway_config=None if is_straight else plan.setup.env.config,
            seed=self.settings.seed_of("gate"),
            out=self.folder.path / GATE_FOLDERS[is_straight],
            workers=None if is_straight else plan.workers,
            worker_timeout=plan.worker_timeout,
            quiet=self.screen.quiet,
        )
        passed, headline = result.summary["passed"], result.summary["headline"]
        return {"path": GATE_FOLDERS[is_straight], "passed": passed, "headline": headline}, [
            {
                "id": check["id"],
                "description": check["description"],
                "share": shares.get(check["id"]),
                "verdict": check["verdict"],
                "evidence": check["evidence"],
                "gate": GATE_FOLDERS[is_straight],
            }
            for check in result.summary["causes"]
        ]


def _in_steps(plan: EnvStressConfig, stage: Stage) -> EnvStressConfig:
    """A test on the straight road is sized in steps, or compiling could use up all its time.

    The minutes remain as a limit for a slow victim.
    """
    if not plan.minutes or plan.steps:
        return plan
    steps = int(_STEPS_A_MINUTE[stage == "before"] * plan.minutes)
    episodes = plan.episodes or _STRAIGHT_EPISODES[stage == "before"]
    return replace(plan, minutes=_PATIENCE * plan.minutes, steps=steps, episodes=episodes)


def _attack_figures(result: StressResult[StressSummary]) -> AttackFigures:
    name, rate = worst_rate(summary := result.summary, FAULT)
    worst = teams(summary)[name]
    return {
        "fault_rate": rate,
        "interval": worst["intervals"][FAULT],
        "valid_failure_rate": worst[VALID],
        "episodes": episodes_of(summary, name),
        "valid_failures": summary["valid_failures"],
        "causes": [cause["description"] for cause in summary.get("causes", ())],
        "path": result.path.name,
    }


def _own_figures(drives: Sequence[RealEpisode]) -> OwnTrafficFigures:
    crashed, arrived, decisions, speeds, rewards, changed = map(np.array, zip(*drives, strict=True))
    means = {"mean_speed": mean_interval(speeds, decisions), "return": mean_interval(rewards)}
    means |= {"changed_share": mean_interval(changed, decisions)} if changed.any() else {}
    rates = {"crash_rate": rate_interval(crashed), "arrival_rate": rate_interval(arrived)}
    return {
        "episodes": len(drives),
        "crash_rate": float(crashed.mean()),
        "arrival_rate": float(arrived.mean()),
        "mean_speed": float(speeds.sum() / decisions.sum()),
        "return": float(rewards.mean()),
        "changed_share": float(changed.sum() / decisions.sum()),
        "intervals": rates | {name: ends for name, ends in means.items() if ends},
    }
