"""Settings that were measured to suit a kind of native task, in place of an algorithm's own."""

import functools

from tether.algorithms.base import Algorithm
from tether.algorithms.onpolicy.algorithm import OnPolicy
from tether.algorithms.presets import tidy_name
from tether.envs.navigation import Navigation
from tether.envs.particles.world import Particles
from tether.training.tasks.registry import NATIVE_TASKS
from tether.user_code.options import merged

_Changes = dict[str, object]
"""Settings as a file has them."""

_NAVIGATION: _Changes = {
    "steps": 5_000_000,
    "envs": 100,
    "max_batch_steps": 25_000,
    "cost_decay": 0.98,
    "actor": {"first_std": 1.3, "min_std": 1.1},
    "critic": {
        "epochs": 4,
        "minibatches": 80,
        "learning_rate": {"start": 1e-3, "end": 3e-4},
        "normalisation_decay": 0.9,
        "cost_weight": 3,
        "network": {"hidden": [96, 64], "activation": "relu"},
    },
}
_FIRST_ORDER: _Changes = {
    "actor": {"hidden": [96, 64], "activation": "relu"},
    "step": {"minibatches": 32},
}
_TRUST_REGION: _Changes = {"step": {"max_kl": 0.013, "final_kl_share": 1, "damping": 0.05}}
_LAGRANGIAN: _Changes = {
    "constraint": {"relative_rate": 0.12, "augmentation": 0.7, "cap": 0.5, "margin": 2.2}
}
_CPO: _Changes = {
    "limit_scale": {"start": 6, "end": 1, "power": 24},
    "cost_decay": 0.96,
    "critic": {"cost_weight": 1},
    "constraint": {"drift_rate": 0.017, "margin": 2.5},
}
_PCPO: _Changes = {
    "step": {"max_kl": 0.02, "max_projection": 8},
    "constraint": {"drift_rate": 0.5, "max_drift": 16},
}
# A bound on the gradient, or dividing, would shorten the cost's stage to about the reward's length.
_CUP: _Changes = {
    "step": {"minibatches": 64, "learning_rate": {"start": 1e-3, "end": 0}, "max_gradient_norm": 0},
    "constraint": {"divide": False, "relative_rate": 0.17, "cap": 1.2},
}
_NAVIGATION_PRESETS: dict[str, tuple[_Changes, ...]] = {
    "cpo": (_TRUST_REGION, _CPO),
    "pcpo": (_TRUST_REGION, _PCPO),
    "ppo-lag": (_FIRST_ORDER, _LAGRANGIAN),
    "focops": (_FIRST_ORDER, _LAGRANGIAN),
    "cup": (_FIRST_ORDER, _LAGRANGIAN, _CUP),
    "p3o": (_FIRST_ORDER, {"constraint": {"drift_rate": 0.03, "weight": 0.6}}),
    "ppo-saute": (_FIRST_ORDER, {"constraint": {"weight": 3}}),
}


def task_defaults(name: str, algorithm: Algorithm, task: object) -> _Changes:
    """The changes that a task calls for in the algorithm of that name."""
    native = NATIVE_TASKS.get(tidy_name(task)) if isinstance(task, str) else None
    options = native[1] if native else None
    if isinstance(options, Navigation) and name in _NAVIGATION_PRESETS:
        return functools.reduce(merged, _NAVIGATION_PRESETS[name], _NAVIGATION)
    # A particle's action is over within a few steps, so looking further ahead only adds noise.
    short = isinstance(options, Particles) and isinstance(algorithm, OnPolicy)
    unchanged = algorithm.reward_discount == Algorithm.reward_discount
    return {"reward_discount": 0.9} if short and unchanged else {}
