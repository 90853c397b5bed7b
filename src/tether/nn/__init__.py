"""Networks, and the policy that turns a task's observations into its actions."""

from tether.nn.actor import Actor
from tether.nn.networks import MLP, Network
from tether.nn.policy import Decision, Policy

__all__ = ["MLP", "Actor", "Decision", "Network", "Policy"]
