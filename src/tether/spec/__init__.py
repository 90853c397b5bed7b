"""The contract between tasks and learners. It needs NumPy only."""

from tether.spec.contract import Actions, Env, EnvSpec, Group, Observation, Step, VecEnv
from tether.spec.limits import Limit, LimitKind, LimitScope, resolve_limits
from tether.spec.spaces import Box, Dict, Discrete, MultiDiscrete, Space

__all__ = [
    "Actions",
    "Box",
    "Dict",
    "Discrete",
    "Env",
    "EnvSpec",
    "Group",
    "Limit",
    "LimitKind",
    "LimitScope",
    "MultiDiscrete",
    "Observation",
    "Space",
    "Step",
    "VecEnv",
    "resolve_limits",
]
