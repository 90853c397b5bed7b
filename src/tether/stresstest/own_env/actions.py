"""A victim's action in the form in which it is stored."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # Workers import this module, and must not load JAX.
    from tether.store.summary import Action


def plain_action(action: object) -> "Action":
    """Arrays become lists. A wrapper's action may have several parts, which are put in a row."""
    if action is None:
        return None
    parts = list(action.values()) if isinstance(action, Mapping) else action
    if isinstance(parts, tuple | list):
        return [float(value) for part in parts for value in np.ravel(plain_action(part) or 0)]
    values = np.asarray(action)
    if values.ndim == 0 and values.dtype.kind in "biu":
        return int(values)
    return list(values.ravel().tolist())
