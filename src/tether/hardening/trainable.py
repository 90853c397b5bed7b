"""What is trained for a victim, and whether it can also be tested on the straight road."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tether.driving.highway.config import parse_highway_config
from tether.driving.highway.scenario import HighwayScenario
from tether.driving.highway_env.source import EnvSource
from tether.errors import InputError
from tether.hardening.network import GuardNetwork, why_untrainable
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.spec import Box, Discrete
from tether.stresstest.own_env.victim import model_spaces
from tether.stresstest.own_env.worker import EnvWorker
from tether.stresstest.victims import read_victim, victim_reference
from tether.user_code.references import DataReference

_WIDEST_GUARD = 2048
"""The most numbers in an observation. A guard has only dense layers."""


class Trainable(NamedTuple):
    """The victim's own network, or a guard that so far passes every action."""

    network: NumpyNetwork
    statistics: tuple[Path, ...] = ()
    """The file of its `VecNormalize`."""


def refusal(reason: str) -> InputError:
    return InputError(
        f"this policy cannot be hardened, because {reason}. Run `tether stress`, and train against "
        "its attackers in your own framework, with tether.attacked(RUN). Or repair the causes that "
        "it names by hand. Then check the result with `tether gate`."
    )


def trainable(worker: EnvWorker, seed: int) -> Trainable:
    reference, reason = victim_reference(worker.setup.victim), why_untrainable(None)
    if isinstance(reference, str):
        raise InputError(f"{reference} is one of Tether's own drivers. Give a policy of yours.")
    try:
        spaces = model_spaces(worker.simulator.env.wrapped)
    except InputError:
        raise refusal("its observation is nested, or its action has several parts") from None
    if isinstance(reference, DataReference):
        loaded = read_victim(reference.path, spaces)[1]
        if not (reason := why_untrainable(loaded.policy)):
            assert isinstance(loaded.policy, NumpyNetwork)
            return Trainable(loaded.policy, loaded.other_files)
    seen, action = spaces.observation, spaces.action
    if not isinstance(action, Discrete):
        raise refusal(f"{reason}, and a guard needs one discrete action")
    if not isinstance(seen, Box) or seen.width > _WIDEST_GUARD:
        raise refusal(f"{reason}, and a guard needs one array of up to {_WIDEST_GUARD:,} numbers")
    return Trainable(GuardNetwork.blank(seen, action, np.random.default_rng(seed)))


def straight_road_config(env: EnvSource) -> dict[str, object]:
    """The `highway_config` with which a stress test without an environment stands for this one."""
    return {**env.config, "env_id": env.name}


def straight_road_of(env: EnvSource) -> HighwayScenario | None:
    """None unless the straight road has this environment's observation and actions."""
    try:
        with warnings.catch_warnings(action="ignore"):
            config = parse_highway_config(straight_road_config(env))
        return None if env.is_code else HighwayScenario(highway=config)
    except InputError:
        return None
