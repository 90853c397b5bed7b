"""Give each of a run's teams its agents and its algorithm."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tether.envs.regrouped import Regrouping
from tether.errors import InputError, located
from tether.onpolicy import OnPolicy
from tether.onpolicy.league import League
from tether.onpolicy.learner import Learner
from tether.onpolicy.timetable import Now
from tether.presets import PRESETS, preset_name
from tether.settings import Code, Progress, tidy_keys, to_data, update, walk
from tether.spec import Dict, EnvSpec
from tether.spec.naming import by_agent
from tether.training.config import Config


def algorithms(config: Config) -> dict[str, tuple[str, OnPolicy]]:
    """By team, its preset's name and its settings. The run's own has no team name."""
    chosen = {"": (config.algorithm, config.learner)}
    for team, given in config.teams.items():
        with located(f"teams: {team}"):
            changes = {"algorithm": given} if isinstance(given, str) else tidy_keys(given)
            name = preset_name(changes.pop("algorithm", config.algorithm))
            discounts = {key: getattr(config, key) for key in ("reward_discount", "cost_discount")}
            chosen[team] = name, update(update(PRESETS[name], discounts), changes)
            if chosen[team][1].cost_discount != config.cost_discount:
                raise InputError("a run has one cost_discount. Set it outside the teams.")
    return chosen


def record(config: Config) -> dict[str, Any]:
    """What config.json holds: every setting, the teams' too."""
    teams = {t: {"algorithm": a, **to_data(s)} for t, (a, s) in algorithms(config).items() if t}
    return replace(config, teams=teams).record()


def regrouping(config: Config, task: EnvSpec) -> Regrouping | None:
    if config.teams and config.centralised:
        raise InputError("one controller cannot be several teams. Leave out --centralised.")
    if config.preprocess and config.centralised and task.state_shape is not None:
        raise InputError(
            "this task's controller reads its state, which preprocess would not change."
        )
    with located("preprocess"):
        functions = by_agent(task, {names: code.get() for names, code in config.preprocess.items()})
    return Regrouping.of(task, _members(config, task), functions)


def league(config: Config, spec: EnvSpec) -> League:
    """`spec` is the task as the policy sees it."""
    members, learners = _members(config, spec), {}
    for team, (name, settings) in algorithms(config).items():
        groups = tuple(g for g in spec.groups if members.get(g.agent_ids[0], "") == team)
        if not groups:
            continue
        for path, value in walk(settings):
            if isinstance(value, Code):
                with located(path):
                    value.get()
        if settings.actor.ratio_keys and not any(isinstance(g.action_space, Dict) for g in groups):
            raise InputError("ratio_keys is set, but the agents have no Dict action. Leave it out.")
        Now.of(settings, Progress())
        if settings.constraint and not config.limits:
            remedy = "Set one with --limit" if spec.cost_names else 'Report one in info["cost"]'
            raise InputError(
                f"{name} keeps costs under limits, but there is no "
                f"{'limit' if spec.cost_names else 'cost'}. {remedy}, or choose an unconstrained "
                "algorithm, such as trpo, hatrpo or mappo."
            )
        learners[team] = Learner(
            settings, spec, groups, config.limits if settings.constraint else ()
        )
    if len(learners) > 1 and any(limit.scope == "team" for limit in config.limits):
        raise InputError(
            "the scope team sums over all agents, which no one of several teams can hold. "
            "Use the scope agent."
        )
    return League(spec, learners)


def _members(config: Config, spec: EnvSpec) -> Mapping[str, str]:
    with located("teams"):
        return by_agent(spec, {team: team for team in config.teams})
