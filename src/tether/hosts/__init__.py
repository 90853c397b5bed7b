"""Ordinary Python environments and users' code. Nothing here imports JAX."""

from tether.hosts.pool import HostEnv
from tether.hosts.user_code import load_object, reference_to, resolved_reference

__all__ = ["HostEnv", "load_object", "reference_to", "resolved_reference"]
