"""A stress test's settings: their defaults, and how what the user gave is resolved."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from tether.algorithms.common.lagrange import CostMargin
from tether.algorithms.onpolicy.steps.trpo_cpo import TrustRegionStep
from tether.algorithms.presets import SINGLE_AGENT
from tether.driving.attack_task import AttackTask
from tether.driving.registry import load_scenario, parse_scenario
from tether.driving.scenario import Goal, Scenario, ScenarioSource
from tether.errors import InputError, located
from tether.report.formatting import count
from tether.settings import (
    Count,
    NonNegative,
    Positive,
    Rule,
    Settings,
    at_most,
    build,
    to_data,
    update,
)
from tether.spec import Limit, LimitKind
from tether.store.folder import STRESS_TASK
from tether.stresstest.search.falsification import sized
from tether.stresstest.sweep import Sweep
from tether.stresstest.time_budget import EPISODES, TimeBudget
from tether.stresstest.victims import Victim, load_victim
from tether.training.api import defaults, resolved_limits
from tether.training.config import Config
from tether.training.config_files import SettingsSource, layered

_FOR_TRAIN = "fixed", "oppose", "from_run", "seeds", "sweep"
_Part = Annotated[float, Rule("at least 0 and under 1", lambda value: 0 <= value < 1)]
EXECUTION_KEYS = "tether", "workers", "worker_timeout", "checkpoint_every", "devices"
_EXPLORE = {"fault": 0.5, "crash": 0.0}
"""By goal: the share of the steps that goes to Go-Explore."""
_MINUTES_IN_A_WEEK, _FEWEST_TIMED_STEPS, _MOST_TIMED_STEPS = 7 * 24 * 60, 512, 10**11
_FASTER_THAN_EXPECTED = 100
"""With minutes and no steps, the steps are so many that even a GPU runs out of time first."""


@dataclass(frozen=True)
class StressOptions(Settings):
    """What config.json records of a stress test, so that it can be given back as `config`."""

    victim: str | None = None
    scenario: Any = "default"
    episodes: Count | None = None
    """None is 1,000, or with `minutes` as many of those as there is time for."""
    explore: _Part | None = None
    """None leaves it to the goal."""
    from_run: str | None = None
    minutes: Annotated[Positive, at_most(_MINUTES_IN_A_WEEK)] | None = None
    victim_s: NonNegative | None = None
    """With `minutes`, the time that the victim took for a decision. It sizes the batches."""


@dataclass(frozen=True)
class StressConfig:
    """Every setting of one stress test, resolved."""

    victim: Victim
    scenario: Scenario
    config: Config
    options: StressOptions
    unsized: Config
    """The `config` before its batches and, if it is `open_ended`, its steps were chosen."""
    open_ended: bool
    """No steps were given."""

    @staticmethod
    def of(
        victim: object,
        config: Config,
        options: Mapping[str, object],
        batched: bool = False,
        highway_config: ScenarioSource | None = None,
        goal: Goal | None = None,
        rule_masks: bool | None = None,
        limit: float | Mapping[str, float] | None = None,
        limit_kind: LimitKind | None = None,
        open_ended: bool = False,
    ) -> "StressConfig":
        """Of the `options`, None means not given."""
        _check(config)
        given = {name: value for name, value in options.items() if value is not None}
        chosen = build(StressOptions, {**config.task_options, **given})
        scenario = load_scenario(chosen.scenario, highway_config, goal, rule_masks)
        target = load_victim(victim, scenario.victim_spaces, batched)
        for warning in target.warnings:
            warnings.warn(warning, stacklevel=3)
        plan = StressConfig(target, scenario, config, chosen, config, open_ended)
        # The scenario suggests limits, a settings file overrides those, and the flags override all.
        config = resolved_limits(config, plan.task.spec, limit, limit_kind, None)
        check_common_limits(config.limits)
        return replace(plan, unsized=config).timed(chosen.minutes, chosen.victim_s)

    def timed(self, minutes: float | None, victim_s: float | None) -> "StressConfig":
        """With batches that suit its steps, or the steps that are expected in these minutes."""
        plan = replace(self, options=replace(self.options, minutes=minutes, victim_s=victim_s))
        config, steps = self.unsized, self.unsized.steps
        if minutes:
            asked = config.batch_steps or 0, (config.envs or 1) * (config.rollout_steps or 1)
            expected = max(int(plan.budget().expected_steps), _FEWEST_TIMED_STEPS, 2 * max(asked))
            if self.open_ended:
                steps = min(_FASTER_THAN_EXPECTED * expected, _MOST_TIMED_STEPS)
            config = replace(config, steps=min(expected, steps))
        config = replace(sized(config, plan.explore, plan.task), steps=steps)
        return replace(plan, config=config).under(config.limits)

    def budget(self) -> TimeBudget:
        """Its clock starts now."""
        options = self.options
        return TimeBudget(options.minutes, self.scenario, options.victim_s or 0, options.episodes)

    def under(self, limits: tuple[Limit, ...]) -> "StressConfig":
        """The one place where resolved limits are handed on: to the learner and to the monitor."""
        scenario = self.scenario.under(limits)
        recorded = to_data(replace(self.options, victim=self.victim.name, scenario=scenario))
        if not self.options.minutes:  # As earlier releases wrote it, and can read it.
            del recorded["minutes"], recorded["victim_s"]
            recorded["episodes"] = self.options.episodes or EPISODES
        config = replace(self.config, limits=limits, task=STRESS_TASK, task_options=recorded)
        return replace(self, scenario=scenario, config=config)

    @property
    def task(self) -> AttackTask:
        return AttackTask(self.scenario, self.victim.driver, central=self.config.centralised)

    @property
    def explore(self) -> float:
        given = self.options.explore
        return _EXPLORE[self.scenario.goal] if given is None else given

    @property
    def conditions(self) -> str:
        """The road and the traffic that the results hold for."""
        scenario, others = self.scenario, self.scenario.starts.background
        return (
            f"{scenario.road_name} of {count(scenario.road.lanes, 'lane')}, with "
            f"{count(scenario.attackers, 'attacker')} and "
            f"{count(others, 'background car') if others else 'no other traffic'}"
        )

    @property
    def facts(self) -> dict[str, str]:
        """What the report says of the simulator, by heading."""
        scenario, timing = self.scenario, self.scenario.timing
        facts = {
            "Scenario": f"based on {scenario.base}",
            "Road": f"{count(scenario.road.lanes, 'lane')}, decisions at {timing.decision_hz:g} Hz",
        }
        if not math.isclose(timing.decision_s * timing.decision_hz, 1):
            facts["Clock"] = (
                f"The simulator moves the cars for only {timing.decision_s:.3g} s in a decision. "
                "The episode's length is by its clock. Other times are the motion's."
            )
        return facts

    @property
    def assumptions(self) -> str:
        """What a user should know before the search begins."""
        scenario, lines = self.scenario, [f"Road: {self.conditions}."]
        if scenario.victim_assumptions and not self.victim.driver:
            lines.append(scenario.victim_assumptions)
        if allowances := [f"{x} {scenario.allowance(x):g}" for x in scenario.active_budgets]:
            lines.append(f"Allowances for an attacker in one episode: {', '.join(allowances)}.")
        return "\n".join(lines)

    def levels(self, sweep: Sweep) -> dict[float, "StressConfig"]:
        plans = {}
        for value in sweep.values:
            with located(f"sweep: level {value:g}"):
                plans[value] = self.under(sweep.limits(value, self.config.limits))
        return plans


def result_settings(config: Config) -> dict[str, Any]:
    """The settings that decide a result, without those that say where it or its files are."""
    settings = {key: value for key, value in config.record().items() if key not in EXECUTION_KEYS}
    settings["algorithm"] = Path(config.algorithm).name
    options = dict(settings["task_options"])
    options |= {key: Path(options[key]).name for key in ("victim", "from_run") if options.get(key)}
    # A scenario from an earlier release lacks the keys that were added since.
    options["scenario"] = to_data(parse_scenario(options.get("scenario", "default")))
    return settings | {"task_options": options}


def changed_setting(begun: Config, wanted: Mapping[str, object]) -> str | None:
    """The first of the `result_settings` in which a stored run differs from those `wanted`."""
    settings, stored = result_settings(begun), begun.task_options.get("scenario")
    if settings != wanted and isinstance(stored, Mapping) and "scoring" not in stored:
        settings["task_options"]["scenario"] = to_data(_with_new_allowances(parse_scenario(stored)))
    return next((key for key in wanted if settings.get(key) != wanted[key]), None)


def _with_new_allowances(scenario: Scenario) -> Scenario:
    """Releases without `scoring` rounded a raised limit up, and stored that as its allowance."""
    derived = {}
    for name, budget in scenario.active_budgets.items():
        limit = budget.limit * (scenario.horizon if budget.kind == "step" else 1)
        rounded_up = limit if name == "harsh_braking" else math.ceil(limit)
        if name != "tailgating" and budget.allowance == rounded_up:
            derived[name] = {"allowance": None}
    return update(scenario, {"budgets": derived}).under()


def _check(config: Config) -> None:
    if config.teams or config.preprocess:
        raise InputError(
            "the attackers are one team, with a view of their own. Remove teams and preprocess."
        )
    if config.eval_every:
        raise InputError("a stress test evaluates once, at its end. Remove eval_every.")
    for name in (x for x in _FOR_TRAIN if getattr(config, x) != getattr(Config(), x)):
        raise InputError(f"the setting {name} is for `tether train`. Remove it.")


def stress_settings(
    algorithm: str | None,
    config: SettingsSource | None,
    settings: Mapping[str, object] | None,
    **given: object,
) -> tuple[Config, bool]:
    """The settings in their layers, and whether they are open-ended: no layer gives the steps."""
    base = stress_defaults(algorithm)
    chosen, other = (
        layered(replace(base, steps=steps), config, None, settings, **given)
        for steps in (base.steps, base.steps + 1)
    )
    return chosen, chosen.steps != other.steps


def check_common_limits(limits: Sequence[Limit]) -> None:
    if any(limit.agents for limit in limits):
        raise InputError("limits: all attackers have the same. Give each cost one value.")


def stress_defaults(algorithm: str | None) -> Config:
    config = defaults("macpo" if algorithm is None else algorithm)
    if config.observes_budget:
        raise InputError(
            f"{config.label} adds a budget to the observation, and attackers see their own "
            "already. Choose another --algorithm, such as macpo."
        )
    changes: dict[str, object] = {
        "centralised": config.algorithm in SINGLE_AGENT,
        "steps": 1_000_000,
        # The attackers' features are scaled already.
        "normalise_observations": False,
    }
    if isinstance(getattr(config, "step", None), TrustRegionStep):
        changes["step"] = {"max_kl": 0.03, "curvature_samples": 512}
    if isinstance(getattr(config, "constraint", None), CostMargin):
        # Contacts and cut-ins are rare, so a batch measures them poorly.
        changes["constraint"] = {"margin": 3}
    return update(config, changes)
