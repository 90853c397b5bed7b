"""Turn a played case into a `Film`."""

import functools
from typing import Any

import jax
import numpy as np

from tether.envs.highway import Highway
from tether.envs.highway.config import ACTION_NAMES, ContinuousAction
from tether.envs.highway.kinematics import row_holders, row_order
from tether.film import Contact, Escape, Film, Motion, Sight
from tether.ops.trees import take
from tether.stresstest.cases import Case
from tether.stresstest.playing import Episodes, in_float64
from tether.stresstest.verdicts import Crash
from tether.stresstest.witness import Escaped

_MOTION = ("x", "y", "heading", "speed")
_CONTROLS = {"acceleration": "accelerate {:.1f} m/s²", "steering": "steer {:.3f} rad"}


def film(
    task: Highway,
    case: Case,
    episodes: Episodes,
    index: int,
    crash: Crash | None = None,
    escaped: Escaped | None = None,
) -> Film:
    """Of episode `index`, in which `case` was played."""
    config, slots, length = task.scenario.highway, case.slots, episodes.length[index]

    def motion(decision: int, frames: Any) -> Motion:
        first = (getattr(episodes.states.cars, name)[decision, index] for name in _MOTION)
        rest = (getattr(frames, name).reshape(-1, task.scenario.cars) for name in _MOTION)
        return Motion(*(np.vstack(pair)[:, slots] for pair in zip(first, rest, strict=True)))

    contact = escape = None
    if crash:
        contact = Contact(crash.frame, slots.index(crash.other), crash.side)
    if crash and crash.witness and escaped:
        decision, manoeuvre = crash.witness
        escape = Escape(decision * config.frames, str(manoeuvre), motion(decision, escaped.frames))
    return Film(
        lanes=config.lanes_count,
        frame_s=config.frame_s,
        frames_per_decision=config.frames,
        roles=tuple(car.role for car in case.start),
        motion=motion(0, take(episodes.frames, np.s_[:length, index])),
        choices=tuple(_choices(task, slots, episodes, (t, index)) for t in range(length)),
        contact=contact,
        escape=escape,
        sight=None if episodes.observations is None else _sight(task, slots, episodes, index),
    )


def _choices(
    task: Highway, slots: list[int], episodes: Episodes, at: tuple[int, int]
) -> tuple[str, ...]:
    options, own = task.scenario.highway.action, ""
    if isinstance(options, ContinuousAction) and episodes.victim_actions is not None:
        action = episodes.victim_actions[at]
        shares = (np.clip(action, -1, 1) if options.clip else action) / 2 + 0.5
        own = ", ".join(
            _CONTROLS[name].format(low + share * (high - low))
            for share, (name, (low, high)) in zip(shares, options.ranges.items(), strict=True)
        )
    elif task.driver != "idm":
        own = ACTION_NAMES[episodes.states.victim_action[at[0] + 1, at[1]]]
    names = [ACTION_NAMES[action] for action in episodes.actions[at]]
    names.insert(task.victim, own)
    return tuple(names[slot] if slot < len(names) else "" for slot in slots)


def _sight(task: Highway, slots: list[int], episodes: Episodes, index: int) -> Sight:
    length = episodes.length[index]
    decisions = np.minimum(np.arange(task.scenario.horizon), length)
    seen = np.asarray(in_float64(_seen, task, take(episodes.states, (decisions, index))))
    features = task.scenario.highway.observation.features
    return Sight(features, episodes.observations[:length, index], seen[:length, slots])


@functools.partial(jax.jit, static_argnums=0)
def _seen(task: Highway, states: Any) -> jax.Array:
    options = task.scenario.highway.observation

    def seen(state: Any) -> jax.Array:
        order = row_order(state.shuffle, state.decision, options)
        holders = row_holders(state.cars, task.victim, options, order)
        return holders.any(axis=0).at[task.victim].set(True)

    return jax.vmap(seen)(states)
