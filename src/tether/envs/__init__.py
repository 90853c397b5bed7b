"""Native tasks, and the wrappers that batch, centralise or partly fix any task."""

from tether.envs.batched import Batched
from tether.envs.central import Centralised
from tether.envs.fixed import FixedPolicy, with_fixed_policy

__all__ = ["Batched", "Centralised", "FixedPolicy", "with_fixed_policy"]
