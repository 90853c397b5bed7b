"""From what the user gave to the resolved settings of a stress test in their own environment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

from tether.driving.conventions import Goal, ScenarioSource
from tether.errors import InputError, located, unknown, usable_path
from tether.settings import (
    Count,
    NonNegative,
    Positive,
    Rule,
    Seed,
    Settings,
    Whole,
    at_most,
    convert,
    tidy_keys,
    to_data,
    update,
)
from tether.spec import Limit, LimitKind
from tether.spec.limits import resolve_limits
from tether.store import check_format
from tether.store.files import read_stored_json
from tether.store.folder import CONFIG, STRESS_TASK, is_env_config
from tether.stresstest.config import check_common_limits, stress_defaults
from tether.stresstest.own_env.config import (
    FORMAT,
    TWIN_STEPS,
    EnvStressConfig,
    Setup,
    Simulator,
    env_sha256,
)
from tether.stresstest.own_env.scenarios import load_scenario, parse_scenario
from tether.stresstest.own_env.stored import chosen_env
from tether.training.config_files import SettingsSource, read_config_file

_Part = Annotated[float, Rule("at least 0 and under 1", lambda value: 0 <= value < 1)]
_MINUTES_IN_A_YEAR = 365 * 24 * 60


@dataclass(frozen=True)
class _Options(Settings):
    """The `task_options` of config.json."""

    victim: str | None = None
    env: str | None = None
    env_sha256: str | None = None
    highway_config: Mapping[str, object] = field(default_factory=dict)
    scenario: Any = "default"
    simulator: Simulator = "auto"
    episodes: Count | None = None
    explore: _Part = EnvStressConfig.explore
    from_run: str | None = None


@dataclass(frozen=True)
class RunSettings(Settings):
    """config.json, without its header."""

    seed: Seed = 0
    seeds: Count = 1
    steps: Count | None = None
    minutes: Annotated[Positive, at_most(_MINUTES_IN_A_YEAR)] | None = None
    limits: tuple[Limit, ...] = ()
    workers: Whole | None = None
    worker_timeout: Positive = EnvStressConfig.worker_timeout
    checkpoint_every: NonNegative = EnvStressConfig.checkpoint_every
    task_options: _Options = field(default_factory=_Options)


def uses_own_env(
    env: object, simulator: Simulator | None, config: SettingsSource | None, **flags: object
) -> bool:
    """Whether a test runs in the user's environment. If not, the `flags` must all be None."""
    with located("simulator"):
        simulator = convert(simulator or "auto", Simulator)
    has_env = env is not None or is_env_config(_contents(config))
    if has_env or simulator == "highway-env":
        return True
    remedies = {
        "attackers": "set the numbers of attackers under `starts` in a --scenario file",
    }
    for name in (name for name, value in flags.items() if value is not None):
        raise InputError(
            f"--{name} is for a test in your own environment. Add --env, as in "
            f"--env highway-fast-v0, or {remedies[name]}."
        )
    return False


def refuse_training(algorithm: str | None, rule_masks: bool | None, devices: int | None) -> None:
    """Refuse the flags of the straight road's search, rather than pass over them."""
    if algorithm is not None:
        raise _for_training("--algorithm")
    if rule_masks:
        raise InputError(
            "--rule-masks applies the published rules, which are for their own straight road. "
            "With --env, the budgets keep attackers lawful. Leave it out."
        )
    if devices is not None:
        raise InputError("--devices is for the straight road. With --env, use --workers.")


def _for_training(what: str) -> InputError:
    return InputError(
        f"{what} is for training attackers on Tether's straight road. With --env they are found "
        "by a search that trains no network. Leave it out."
    )


@dataclass(frozen=True)
class EnvRequest:
    """What `stress` and `campaign` were given, apart from victims and scenarios."""

    env: object
    highway_config: ScenarioSource | None
    attackers: int | None
    batched: bool
    goal: Goal | None
    limit: float | Mapping[str, float] | None
    limit_kind: LimitKind | None
    settings: RunSettings

    def plan(
        self, victim: object, scenario: ScenarioSource | None
    ) -> tuple[EnvStressConfig, tuple[Limit, ...]]:
        """The plan, and the limits that its scenario has yet to be put under. It runs no code."""
        chosen, options = self.settings, self.settings.task_options
        source = chosen_env(self.env, self.highway_config, options.env, options.highway_config)
        changes = {"attackers": self.attackers, "goal": self.goal}
        rules = update(
            load_scenario(options.scenario if scenario is None else scenario),
            {name: value for name, value in changes.items() if value is not None},
        )
        # The scenario suggests limits, a settings file overrides those, and the flags override all.
        suggested = *rules.limits, *chosen.limits
        limits = resolve_limits([*rules.budgets.active], suggested, self.limit, self.limit_kind)
        if any(limit.scope != "agent" for limit in limits):
            raise InputError("limits: each attacker has budgets of its own. Use the scope agent.")
        check_common_limits(limits)
        plan = EnvStressConfig(
            Setup(source, victim, rules, self.batched),
            chosen.minutes or (None if chosen.steps else EnvStressConfig.minutes),
            chosen.steps,
            options.episodes,
            options.explore,
            chosen.seed,
            usable_path(options.from_run).resolve() if options.from_run else None,
            chosen.workers,
            chosen.worker_timeout,
            chosen.checkpoint_every,
            options.simulator,
            not (chosen.minutes or chosen.steps),
        )
        return plan, limits


def run_settings(
    config: SettingsSource | None, settings: Mapping[str, object] | None, **given: object
) -> RunSettings:
    """A settings file, then `settings`, then the arguments. None means not given."""
    with located(str(config) if isinstance(config, str | os.PathLike) else "config"):
        chosen = _layered(RunSettings(), _contents(config))
    chosen = _layered(chosen, settings or {})
    given = {name: value for name, value in given.items() if value is not None}
    options = {f.name: given.pop(f.name) for f in fields(_Options) if f.name in given}
    return replace(update(chosen, given), task_options=update(chosen.task_options, options))


def _contents(config: SettingsSource | None) -> Mapping[str, object]:
    if config is None:
        return {}
    return tidy_keys(config if isinstance(config, Mapping) else read_config_file(Path(config)))


def _layered(base: RunSettings, data: Mapping[str, object]) -> RunSettings:
    changes = tidy_keys(data)
    check_format(changes.pop("format", FORMAT), FORMAT)
    changes.pop("tether", None)
    if (task := changes.pop("task", STRESS_TASK)) != STRESS_TASK:
        raise InputError(f"these settings are for the task {task}, not for a stress test.")
    known = [each.name for each in fields(base)]
    for key in (key for key in changes if key not in known):
        learners = (stress_defaults(name) for name in ("macpo", "mappo-lag", "masac-lag"))
        if any(key == each.name for learner in learners for each in fields(learner)):
            raise _for_training(f"the setting {key}")
        raise unknown("key", key, known)
    return update(base, changes)


def result_settings(plan: EnvStressConfig) -> dict[str, object]:
    """The settings that decide a result, without the victim or the places of files."""
    setup = plan.setup
    options = _Options(
        env=setup.env.name,
        env_sha256=env_sha256(setup.env),
        highway_config=setup.env.config,
        scenario=setup.scenario,
        simulator=plan.simulator,
        episodes=plan.episodes,
        explore=plan.explore,
        from_run=str(plan.from_run) if plan.from_run else None,
    )
    return _deciding(RunSettings(plan.seed, 1, plan.steps, plan.minutes, task_options=options))


def stored_settings(run: Path) -> dict[str, object]:
    """The `result_settings` of a run, from its config.json."""
    data = read_stored_json(run / CONFIG)
    with located(str(run / CONFIG)):
        return _deciding(_layered(RunSettings(), data))


def _deciding(settings: RunSettings) -> dict[str, object]:
    options = settings.task_options
    is_default = (settings.steps, settings.minutes) == (TWIN_STEPS, EnvStressConfig.minutes)
    with located("scenario"):
        scenario = parse_scenario(options.scenario)
    return {
        "env": Path(options.env or "").name,
        "env_sha256": options.env_sha256,
        "highway_config": to_data(options.highway_config),
        "scenario": to_data(scenario),
        "simulator": options.simulator,
        "seed": settings.seed,
        # The default budget is recorded with the steps that it has in the twin.
        "steps": None if is_default else settings.steps,
        "minutes": settings.minutes,
        "episodes": options.episodes,
        "explore": options.explore,
        "from_run": options.from_run and Path(options.from_run).name,
    }
