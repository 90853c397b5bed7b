"""Every space that an ordinary environment may have, from training to a loaded policy."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

import tether
from tether.adapters.action_masks import flat_mask
from tether.adapters.spaces import agent_spaces, as_declared
from tether.adapters.values import as_given, by_name
from tether.errors import InputError
from tether.nn.actions import sample_of, task_action
from tether.ops.features import encode
from tether.settings import build, to_data
from tether.spec import Group, MultiDiscrete

from support.toys import Odd


def random_space(rng, depth=2):
    shape = tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    sort = rng.integers(8 if depth else 6)
    if sort >= 6:
        parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
        return (
            spaces.Tuple(parts) if sort == 6 else spaces.Dict(list(zip("z0a", parts, strict=False)))
        )
    return [
        spaces.Box(-1, 3, shape),
        spaces.Box(0, 1, ()),
        spaces.Box(2, 5, shape, np.uint8),
        spaces.Discrete(3, start=int(rng.integers(-2, 3))),
        spaces.MultiDiscrete(rng.integers(1, 4, shape), start=rng.integers(-2, 3, shape)),
        spaces.MultiBinary(shape),
    ][sort]


@pytest.mark.parametrize("seed", range(12))
def test_a_value_of_any_space_comes_back_as_it_was(seed):
    space = random_space(np.random.default_rng(seed))
    space.seed(seed)
    seen, acted = agent_spaces(space, space)
    group = Group("g", ("a",), seen, acted)
    assert build(Group, to_data(group)) == group
    value = space.sample()
    back = as_given(acted, task_action(acted, sample_of(acted, by_name(acted, value, ""), ())))
    assert back in space
    assert spaces.flatten(space, back) == pytest.approx(spaces.flatten(space, value), abs=1e-6)
    parts = by_name(seen, value, "")
    parts = (
        {k: np.asarray(x) for k, x in parts.items()}
        if isinstance(parts, dict)
        else np.asarray(parts)
    )
    assert sorted(encode(seen, parts).tolist()) == pytest.approx(
        sorted(spaces.flatten(space, value))
    )


@pytest.mark.extensive
def test_nested_spaces_are_learned_and_the_loaded_policy_speaks_them(tmp_path):
    settings = {"rollout_steps": 64}
    tether.train("ppo", Odd, steps=6144, envs=4, settings=settings, out=tmp_path, quiet=True)
    policy, env = tether.load(tmp_path), Odd()
    for seed in range(8):
        seen = env.reset(seed=seed)[0]
        action = policy.act(seen, greedy=True)
        assert policy.log_prob(seen, action) > policy.log_prob(seen, env.action_space.sample())
        assert env.step(action)[1] == 3
    with pytest.raises(InputError, match="needs a tuple with the entry 1"):
        policy.act(seen | {"pair": seen["pair"][:1]})


def test_an_action_at_its_bound_is_inside_a_space_of_doubles():
    space = spaces.Box(np.array([-0.1, 0.7]), np.array([0.1, 0.9]), dtype=np.float64)
    acted = agent_spaces(space, space)[1]
    for side, bound in ((-9.0, space.low), (9.0, space.high)):
        action = as_given(acted, task_action(acted, np.full(2, side)))
        assert action in space
        assert action == pytest.approx(bound)


def test_a_policy_stored_without_the_type_of_its_choices_still_fits():
    space = spaces.MultiDiscrete([3, 3], np.uint8)
    assert agent_spaces(space, space)[1] == MultiDiscrete((3, 3))


def test_an_observation_goes_back_to_the_form_that_it_was_declared_in():
    inner = spaces.Tuple([spaces.Box(0, 9, (2,), np.int64), spaces.MultiBinary(2)])
    space = spaces.Dict(observation=inner, action_mask=spaces.MultiBinary(2))
    seen = as_declared(space, (np.float32([3, 4]), np.float32([0, 1])), np.array([True, False]))
    assert seen in space
    assert (seen["observation"][0].dtype, seen["action_mask"].tolist()) == (np.int64, [1, 0])


def test_a_nested_mask_follows_its_space():
    space = spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(3))])
    mask = flat_mask(agent_spaces(space, space)[1], ([0, 1], {"a": [1, 0, 1]}), "agent")
    assert_array_equal(mask, [0, 1, 1, 0, 1])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, 10**6, (1,), int), "at most 1024"),
        (spaces.Dict({1: spaces.Discrete(2)}), "keys of a Dict must be text"),
        (
            spaces.Dict({"a.b": spaces.Discrete(2), "a": spaces.Dict(b=spaces.Discrete(2))}),
            "one name",
        ),
        (spaces.Tuple([]), "at least one part"),
        (gymnasium.spaces.Sequence(spaces.Discrete(2)), "not supported"),
    ],
)
def test_a_space_that_cannot_be_used_is_explained(space, message):
    with pytest.raises(InputError, match=f"the action space: .*{message}"):
        agent_spaces(spaces.Discrete(2), space)
