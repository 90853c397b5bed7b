"""The victim in the user's own environment. Only a run of `tether train` loads JAX."""

from dataclasses import replace

from tether.adapters.spaces import agent_spaces
from tether.errors import InputError
from tether.policies.episodes import ActionCheck, Env, ModelEpisodes
from tether.policies.episodes import EpisodePolicy as EpisodePolicy
from tether.policies.guard import Guard, Guarded, GuardedEpisodes, located_victim
from tether.policies.python_episodes import python_episodes
from tether.policies.spaces import PolicySpaces, Wording
from tether.stresstest.victims import (
    Victim,
    behind_guard,
    python_victim,
    read_victim,
    victim_reference,
)
from tether.user_code.loading import load_object
from tether.user_code.references import DataReference

ANY_ROAD = "careful", "idm"
"""The built-in victims that drive in any environment."""
_WORDING = Wording(
    origin="the environment",
    remedy=(
        "Give the settings that it was trained with through --highway-config, or give a function "
        "that makes the environment with its wrappers, as --env file.py:name."
    ),
    failure_hint="Check that the environment has the settings and wrappers of its training.",
    environment="this environment",
)


def load_env_victim(
    source: object, wrapped: Env, batched: bool = False
) -> tuple[Victim, EpisodePolicy | None]:
    """What to record of a victim, and what acts for it. A built-in driver has no policy."""
    reference = victim_reference(source)
    if isinstance(reference, str):
        if reference not in ANY_ROAD:
            raise InputError(
                f"the built-in victim {reference!r} drives only on Tether's own highway. Leave out "
                f"--env, or choose {' or '.join(ANY_ROAD)}."
            )
        return Victim(reference), None
    check = ActionCheck(wrapped, _WORDING, _action_names(wrapped))
    if isinstance(reference, DataReference):
        victim, loaded = read_victim(reference.path, model_spaces(wrapped))
        model = ModelEpisodes(loaded, wrapped, check)
        return replace(victim, policy=None, warnings=victim.warnings + model.warnings), model
    code, victim = load_object(reference) if reference else source, python_victim(reference, source)
    if isinstance(code, Guarded):
        inner, own = load_env_victim(located_victim(code), wrapped, code.batched)
        victim = behind_guard(victim, inner, guard := Guard(code, model_spaces(wrapped)))
        assert own
        return victim, GuardedEpisodes(own, guard)
    try:
        spaces = model_spaces(wrapped)
    except InputError:
        spaces = None  # Python code can act on any spaces.
    policy = python_episodes(code, wrapped, check, spaces, batched)
    return replace(victim, batched=batched, warnings=policy.warnings), policy


def model_spaces(env: Env) -> PolicySpaces:
    observation, action = agent_spaces(env.observation_space, env.action_space)
    spaces = PolicySpaces.of(observation, action, _WORDING)
    return replace(spaces, action_names=_action_names(env), compile=False)


def _action_names(env: Env) -> tuple[str, ...]:
    """Those of highway-env's meta-actions, unless a wrapper has changed the actions."""
    names = getattr(getattr(env.unwrapped, "action_type", None), "actions", None)
    unchanged = env.action_space == env.unwrapped.action_space
    return tuple(map(str, names.values())) if unchanged and isinstance(names, dict) else ()
