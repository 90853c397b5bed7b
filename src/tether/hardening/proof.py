"""The tests of a policy before and after: three stress tests, the own traffic, and a gate."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
from rich.console import Console

from tether.hardening.folder import GATE_FOLDER
from tether.hardening.settings import OWN_TRAFFIC, HardenSettings
from tether.report.formatting import count
from tether.report.hardening import ATTACK_NAMES
from tether.report.rates import FAULT, VALID, episodes_of, teams, worst_rate
from tether.settings import to_data
from tether.store.folder import RunFolder
from tether.store.harden_summary import AttackFigures, AttackName, CauseOutcome, OwnTrafficFigures
from tether.store.summary import finished_summary
from tether.stresstest.api import StressResult, stress
from tether.stresstest.gate.api import gate
from tether.stresstest.own_env.budget import StageBudget, StageProgress
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.pool import EnvWorkers
from tether.training.evaluation.intervals import mean_interval, rate_interval

if TYPE_CHECKING:  # It needs highway-env, which may not be installed.
    from tether.hardening.own_traffic import RealEpisode
    from tether.store.summary import StressSummary


_EXPLORERS_SHARE, _FEWEST_DRIVES, _MOST_DRIVES, _STEPS_A_REAL_DECISION = 0.9, 4, 200, 60


@dataclass(frozen=True)
class Proof:
    """Each stress test is a child run of `folder`, and is resumed by itself.

    `env` is as the user gave it.
    """

    plan: EnvStressConfig
    env: object
    settings: HardenSettings
    folder: RunFolder
    screen: Console

    @property
    def first_test(self) -> Path:
        """That of the original against fresh attackers. Its teams are the warm start."""
        return self.folder.path / "before-fresh"

    def attacks(self, victim: Path, stage: str, share: float) -> dict[AttackName, AttackFigures]:
        """`share` is each test's part of the budget."""
        setup, budget, figures = self.plan.setup, self.settings.budget(share), {}
        for name in get_args(AttackName):
            self.screen.print(f"\n{stage.capitalize()}: {ATTACK_NAMES[name].lower()}", style="bold")
            result = stress(
                victim,
                env=self.env,
                highway_config=setup.env.config,
                scenario=to_data(setup.scenario),
                simulator="compiled",
                minutes=budget.minutes,
                steps=budget.steps,
                episodes=self.settings.episodes,
                explore=_EXPLORERS_SHARE if name == "explorer" else None,
                from_run=self.first_test if name == "warm_started" else None,
                seed=self.settings.seed_of(f"{stage} {name}"),
                workers=self.plan.workers,
                worker_timeout=self.plan.worker_timeout,
                out=self.folder.reserved(f"{stage}-{name.replace('_', '-')}"),
                resume=True,
                quiet=self.screen.quiet,
            )
            figures[name] = _attack_figures(result)
        return figures

    def own_traffic(self, workers: EnvWorkers, hardened: Path) -> list[OwnTrafficFigures]:
        """Before and after, on the seeds from 0 on. The `workers` hold the original."""
        from tether.hardening.own_traffic import drive_both
        from tether.stresstest.own_env.worker import EnvWorker

        (minutes, steps), wanted = self.settings.budget(OWN_TRAFFIC), self.settings.episodes
        budget = StageBudget(
            60 * (minutes or math.inf), (steps or math.inf) / _STEPS_A_REAL_DECISION
        )
        fewest, most = wanted or _FEWEST_DRIVES, wanted or _MOST_DRIVES
        pairs, file = list[tuple["RealEpisode", "RealEpisode"]](), hardened.resolve()
        jobs = (workers.submit(EnvWorker.call, drive_both, file, seed) for seed in range(most))
        with (
            StageProgress(
                self.screen, "Both policies in their own traffic", lambda: count(len(pairs), "seed")
            ) as progress,
            contextlib.closing(workers.in_order(jobs, ahead=1)) as results,
        ):
            for pair in results:
                pairs.append(pair)
                budget.used_decisions += sum(drive.decisions for drive in pair)
                progress.show(done := max(min(budget.used, len(pairs) / fewest), len(pairs) / most))
                if done >= 1:
                    break
        return [_own_figures(drives) for drives in zip(*pairs, strict=True)]

    def causes(self, hardened: Path) -> list[CauseOutcome]:
        """What has become of each cause that the first test found."""
        self.screen.print("\nAfter: the original's causes", style="bold")
        summary = finished_summary(self.first_test)
        assert summary
        shares = {x["id"]: x["share"] for x in summary.get("causes", ())}
        if unexplained := summary.get("unexplained"):
            shares["unexplained"] = unexplained["share"]
        if not summary["valid_failures"]:
            return []
        result = gate(
            self.first_test,
            hardened,
            env=self.env,
            highway_config=self.plan.setup.env.config,
            seed=self.settings.seed_of("gate"),
            out=self.folder.path / GATE_FOLDER,
            workers=self.plan.workers,
            worker_timeout=self.plan.worker_timeout,
            quiet=self.screen.quiet,
        )
        return [
            {
                "id": check["id"],
                "description": check["description"],
                "share": shares.get(check["id"]),
                "verdict": check["verdict"],
                "evidence": check["evidence"],
            }
            for check in result.summary["causes"]
        ]


def _attack_figures(result: "StressResult[StressSummary]") -> AttackFigures:
    name, rate = worst_rate(summary := result.summary, FAULT)
    worst = teams(summary)[name]
    return {
        "fault_rate": rate,
        "interval": worst["intervals"][FAULT],
        "valid_failure_rate": worst[VALID],
        "episodes": episodes_of(summary, name),
        "valid_failures": summary["valid_failures"],
        "path": result.path.name,
    }


def _own_figures(drives: Sequence["RealEpisode"]) -> OwnTrafficFigures:
    crashed, arrived, decisions, speeds, rewards = map(np.array, zip(*drives, strict=True))
    means = {"mean_speed": mean_interval(speeds, decisions), "return": mean_interval(rewards)}
    rates = {"crash_rate": rate_interval(crashed), "arrival_rate": rate_interval(arrived)}
    return {
        "episodes": len(drives),
        "crash_rate": float(crashed.mean()),
        "arrival_rate": float(arrived.mean()),
        "mean_speed": float(speeds.sum() / decisions.sum()),
        "return": float(rewards.mean()),
        "intervals": rates | {name: ends for name, ends in means.items() if ends},
    }
