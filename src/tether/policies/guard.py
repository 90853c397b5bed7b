"""A policy behind a guard, which replaces the actions that it scores below 0."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tether.errors import InputError, located
from tether.policies.episodes import EpisodePolicy, Info
from tether.policies.loaders.formats import file_sha256
from tether.policies.loaders.onnx import OnnxPolicy
from tether.policies.spaces import PolicySpaces
from tether.spec import Discrete
from tether.user_code.references import absolute_name

if TYPE_CHECKING:
    from tether.envs.wrappers.fixed_agents import FixedPolicy, Rows


@dataclass(frozen=True)
class Guarded:
    """A victim behind a guard from `tether.harden`. Give it wherever Tether takes a victim.

    `victim` and `batched` are as in `stress`, and `guard` is the ONNX file. A path that begins with
    ./ or ../ starts from `folder`.
    """

    victim: object
    guard: str | os.PathLike[str]
    batched: bool = False
    folder: str | os.PathLike[str] = "."


def located_victim(guarded: Guarded) -> object:
    victim = guarded.victim
    return absolute_name(victim, Path(guarded.folder)) if isinstance(victim, str) else victim


class Guard:
    """The ONNX model of a `Guarded` victim."""

    def __init__(self, guarded: Guarded, spaces: PolicySpaces) -> None:
        path = Path(absolute_name(os.fspath(guarded.guard), Path(guarded.folder)))
        with located(f"the guard {path}"):
            if not isinstance(spaces.action, Discrete):
                raise InputError("it chooses among discrete actions, and these are not.")
            if not path.is_file():
                raise InputError("there is no such file. Check the path.")
            self._model, self._spaces = OnnxPolicy(path, spaces), spaces
        self.sha256 = file_sha256(path)

    def filtered(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        rows = np.arange(len(actions))
        scores = self._model.first_output(observations, rows).reshape(len(rows), -1)
        self._spaces.check_action_count(scores.shape[1])
        return np.where(scores[rows, actions] >= 0, actions, scores.argmax(1)).astype(np.int32)


@dataclass(frozen=True)
class GuardedPolicy:
    """A `FixedPolicy` behind a guard."""

    policy: "FixedPolicy[object]"
    guard: Guard
    compiled = False

    def init(self, batch: int) -> object:
        return self.policy.init(batch)

    def act(
        self, observations: "Rows", memory: object, first: "Rows", wanted: "Rows"
    ) -> tuple["Rows", object]:
        actions, memory = self.policy.act(observations, memory, first, wanted)
        return self.guard.filtered(np.asarray(observations), np.asarray(actions)), memory


class GuardedEpisodes:
    """An `EpisodePolicy` behind a guard. It counts the actions `changed` since its last reset."""

    def __init__(self, policy: EpisodePolicy, guard: Guard) -> None:
        self._policy, self._guard, self.reads_env, self.changed = policy, guard, policy.reads_env, 0

    def reset(self) -> None:
        self._policy.reset()
        self.changed = 0

    def act(self, observation: object, info: Info) -> object:
        seen = np.array(observation)[None]  # The policy may change what it is given.
        proposed = self._policy.act(observation, info)
        action = int(self._guard.filtered(seen, np.array([proposed]))[0])
        self.changed += action != proposed
        return action
