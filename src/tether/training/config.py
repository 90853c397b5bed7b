"""Every setting of a run, and the sizes that are chosen for it."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import jax

from tether._version import __version__
from tether.algorithms.base import Algorithm
from tether.algorithms.offpolicy.algorithm import OffPolicy
from tether.algorithms.presets import is_own, tidy_name
from tether.errors import InputError
from tether.runtime.backends import on_cpu
from tether.settings import (
    IF_SET,
    Code,
    Count,
    NonNegative,
    Positive,
    Seed,
    Whole,
    convert,
    to_data,
)
from tether.settings.input_limits import UPDATES
from tether.settings.python_literals import without_repeats
from tether.spec import Box, EnvSpec, Limit
from tether.spec.spaces import parts_of
from tether.user_code.options import merged
from tether.user_code.policy_factory import accepts

FORMAT = 1
TORQUE_LIMITED = "torque-limited"
Source = TypeVar("Source")

_HEADER = "format", "tether", "algorithm_class"
_SMALLEST_BATCH, _WANTED_UPDATES = 1024, 100
_EPISODES_BATCH, _FEWEST_EPISODES, _FEWEST_UPDATES = 4096, 8, 20
_SMALLEST_REPORT, _STEPS_PER_ENV = 256, 4000


@dataclass(frozen=True)
class Config(Algorithm):
    """A run's settings. Each algorithm has a subclass, which inherits its settings too."""

    algorithm_class: ClassVar[type[Algorithm]] = Algorithm
    algorithm: str = ""
    """A preset's name, or where a user's algorithm was found. That is only ever shown."""
    task: str | None = None
    """None if the task was a Python object that cannot be found again by name."""
    task_options: Mapping[str, Any] = field(default_factory=dict)
    limits: tuple[Limit, ...] = ()
    centralised: bool = False
    teams: Mapping[str, object] = field(default_factory=dict)
    """By the agents' names, another preset's name, or settings with its name as `algorithm`."""
    preprocess: Mapping[str, Code] = field(default_factory=dict)
    steps: Count = 1_000_000
    envs: Count | None = None
    rollout_steps: Count | None = None
    batch_steps: Count | None = None
    """Learn once this many steps are stored."""
    max_batch_steps: Count = field(default=8192, metadata=IF_SET)
    """If the batch's size is left open, the most steps in it on a CPU."""
    whole_episodes: bool = False
    """Round each environment's rollout up to a multiple of the task's horizon."""
    eval_every: Count | None = None
    """Steps between evaluations in separate environments."""
    eval_episodes: Count = 32
    seed: Seed = 0
    seeds: Count = 1
    """Runs, with the seeds from `seed` on."""
    sweep: Mapping[str, tuple[NonNegative, ...]] = field(default_factory=dict)
    """One cost's limits, each of which gets its own runs."""
    fixed: Mapping[str, str] = field(default_factory=dict)
    """By the agents' names, a policy that plays them and is not trained."""
    oppose: bool = False
    """Pay the other agents the negative of the fixed ones' mean reward, in place of their own."""
    from_run: str | None = None
    """A run or a policy file whose weights the policy starts with."""
    workers: Whole | None = None
    """Processes that step an ordinary environment. Unset, a measurement of its step decides."""
    worker_timeout: Positive = 60.0
    """Seconds in which a worker must step its environments. To make them it has ten times that."""
    checkpoint_every: NonNegative | None = None
    """Seconds. Unset, it is 30, or twenty times as long as the last checkpoint took."""
    devices: Count = 1
    """Share the environments and each batch among this many devices of a machine."""

    @staticmethod
    def of(name: str, algorithm: Algorithm) -> "Config":
        kind = config_class(type(algorithm))
        return kind(algorithm=name, **_fields(algorithm, type(algorithm)))

    @property
    def learner(self) -> Algorithm:
        """The algorithm's settings alone."""
        return self.algorithm_class(**_fields(self, self.algorithm_class))

    @property
    def label(self) -> str:
        """The algorithm's name, without the file that it came from."""
        return self.algorithm.rpartition(":")[2]

    @property
    def batch(self) -> int:
        """Steps in an update, once `sized`."""
        assert self.envs and self.rollout_steps
        return self.envs * self.rollout_steps

    def sized(self, compiled: bool, horizon: int | None = None, whole: bool = False) -> "Config":
        """Choose what was left open, so that whole updates come near `steps`, never past it.

        With `whole`, a batch holds whole episodes unless the run is too short for that.
        """
        # A safety layer's critics must not see an episode's halves in turns.
        whole = whole or self.acting.layer is not None
        factor = _accelerator_factor(compiled)
        if self.envs and self.envs % (shares := self.shares):
            raise InputError(
                f"{shares} devices cannot share {self.envs} environments evenly. Make --envs "
                f"a multiple of {shares}, or leave it out."
            )
        batch = max(self.steps // _WANTED_UPDATES, _SMALLEST_BATCH)
        batch = min(batch, factor * self.max_batch_steps, self.steps)
        if self.whole_episodes and horizon is None:
            raise InputError("whole_episodes needs a task that states its horizon. Leave it out.")
        episode = horizon if self.whole_episodes and horizon else 1
        most = factor * 256 if compiled else 32
        episodes = self._episodes(batch, horizon) if whole and not self.rollout_steps else 0
        if self.batch_steps:
            length = episode * math.ceil((self.rollout_steps or 32) / episode)
            envs = self._num_envs(min(most, math.ceil(self.batch_steps / length)))
            rollout_steps = max(self.rollout_steps or 1, math.ceil(self.batch_steps / envs))
        elif episodes and horizon:
            envs = self._num_envs(episodes // math.ceil(episodes / most))
            rollout_steps = max(episodes // envs, 1) * horizon
        else:
            envs = self._num_envs(min(most, batch // max(32, episode)))
            updates = round(self.steps / batch)
            rollout_steps = self.rollout_steps or max(self.steps // (updates * envs), 1)
        rollout_steps += -rollout_steps % episode
        if envs * rollout_steps > self.steps:
            raise InputError(
                f"one update takes {envs} environments x {rollout_steps} steps, more than the "
                f"run's {self.steps}. Raise --steps, or lower --envs, --rollout-steps or "
                "--batch-steps."
            )
        if self.steps > UPDATES * envs * rollout_steps:
            raise InputError(f"a run has at most {UPDATES:,} updates. Lower --steps.")
        return replace(self, envs=envs, rollout_steps=rollout_steps)

    @property
    def shares(self) -> int:
        """The devices of all machines."""
        return self.devices * int(jax.process_count())

    def _num_envs(self, wanted: int) -> int:
        """Those that were asked for, or else about so many that the devices can share."""
        return self.envs or max(wanted // self.shares, 1) * self.shares

    def _episodes(self, batch: int, horizon: int | None) -> int:
        """For a batch of whole ones, or 0 if enough of them would leave too few updates."""
        if horizon is None:
            return 0
        fitting = self.steps // round(self.steps / min(batch, _EPISODES_BATCH)) // horizon
        least = self.envs or _FEWEST_EPISODES
        if fitting >= least:
            return fitting
        return least if least * horizon * _FEWEST_UPDATES <= self.steps else 0

    def record(self) -> dict[str, Any]:
        """As config.json holds it."""
        own = {"algorithm_class": self.algorithm_class.tag} if is_own(self.algorithm) else {}
        return {"format": FORMAT, "tether": __version__, **own, **to_data(self)}


@dataclass(frozen=True)
class _OffPolicyConfig(Config, OffPolicy):
    """The config of an off-policy run, which is sized differently."""

    def sized(self, compiled: bool, horizon: int | None = None, whole: bool = False) -> Config:
        """Few environments, so each plays many episodes. A rollout only paces the reports."""
        most = _accelerator_factor(compiled) * 32 if compiled else 8
        envs = self._num_envs(min(most, self.steps // _STEPS_PER_ENV))
        chosen = replace(self, envs=envs, replay=self.replay.for_run(self.steps))
        if not self.rollout_steps and not self.batch_steps:
            batch = min(max(self.steps // _WANTED_UPDATES, _SMALLEST_REPORT), self.max_batch_steps)
            reports = max(round(self.steps / batch), 1)
            chosen = replace(chosen, rollout_steps=max(self.steps // (reports * envs), 1))
        return Config.sized(chosen, compiled, horizon)


def _new_config_class(kind: type[Algorithm]) -> type[Config]:
    """A `Config` with the algorithm's fields beside the run's, as config.json has them."""
    taken = {*_HEADER, *dir(Config), *_fields(Config(), Config)} - {*dir(Algorithm)}
    for name in taken & {each.name for each in dataclasses.fields(kind)}:
        raise InputError(f"{kind.__name__}.{name} has the name of a run's setting. Rename it.")
    base = _OffPolicyConfig if issubclass(kind, OffPolicy) else Config
    bases = (base,) if issubclass(base, kind) else (base, kind)
    own = {"algorithm_class": kind, "__module__": __name__}
    return dataclass(frozen=True)(type(f"{kind.__name__}Config", bases, own))


config_class: Callable[[type], type[Config]] = functools.cache(_new_config_class)


def with_options(options: Mapping[str, object], changes: object) -> dict[str, object]:
    """A task's options with changes at any depth. A function's names keep their capitals."""
    old, new = (
        without_repeats((key.strip().replace("-", "_"), value) for key, value in each.items())
        for each in (options, convert(changes, Mapping[str, Any]))
    )
    return merged(old, new)


def suited_to(config: Config, spec: EnvSpec) -> Config:
    """With what the task's kind asks of the algorithm."""
    parts = [part for group in spec.groups for part in parts_of(group.action_space).values()]
    if spec.turn_based and isinstance(config, OffPolicy) and Box in map(type, parts):
        raise InputError(
            f"in a turn-based task, {config.label} cannot credit a continuous action with what is "
            "paid on later turns. Use the task's parallel_env(), or an on-policy algorithm."
        )
    return replace(config, normalise_observations=True) if spec.raw_observations else config


def split_task(task: str) -> tuple[str, str]:
    """The prefixes that wrap a task, and the task inside them."""
    inner = re.sub(f"(?i)^({TORQUE_LIMITED}:)+", "", task)
    return task.removesuffix(inner), inner


def task_of(config: Config, given: Source | None) -> tuple[Source | str, Config]:
    """The task `given`, or else the run's own. Only its own keeps the options."""
    source = given or config.task
    if source is None:
        raise InputError("the run's task was a Python object with no name. Give it with --task.")
    return source, config if _is_own_task(source, config) else replace(config, task_options={})


def _is_own_task(source: object, config: Config) -> bool:
    """A user's function may have moved, so its name decides, and not where it was found."""
    own = split_task(config.task or "")[1]
    if not isinstance(source, str):
        named = ":" in own and getattr(source, "__qualname__", None) == own.rpartition(":")[2]
        return (named or not own) and callable(source) and accepts(source, **config.task_options)
    given = split_task(source)[1]
    if ":" in given and (":" in own or not own):
        return not own or given.rpartition(":")[2] == own.rpartition(":")[2]
    return tidy_name(source) == tidy_name(config.task or "")


def _accelerator_factor(compiled: bool) -> int:
    """How many times a CPU's environments and batch the device needs to be kept busy."""
    return 32 if compiled and not on_cpu() else 1


def _fields(settings: Algorithm, kind: type[Algorithm]) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(kind)}
