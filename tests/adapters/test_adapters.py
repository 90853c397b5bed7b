"""Vector environments, states, agents that come and go, and other libraries' environments."""

import gymnasium
import jax
import jaxmarl
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from mpe2 import simple_spread_v4
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.sisl import multiwalker_v10

import tether
from tether.algorithms.common.cost_estimate import CostEstimate, estimate_costs
from tether.envs.jaxmarl import JaxMarl
from tether.envs.wrappers.batched import Batched
from tether.errors import InputError, RunStopped
from tether.spec import Limit
from tether.store import read_policy

from support.hosting import hosted, roll
from support.toys import Counter, Relay

SMALL = {"steps": 256, "envs": 4, "settings": {"rollout_steps": 32}, "quiet": True}


class Labelled(Counter):
    """Its costs have names, and only the action 5 is allowed at an even time."""

    def _info(self):
        return {"action_mask": np.int8([1, self.time % 2])}

    def reset(self, **given):
        return super().reset(**given)[0], self._info()

    def step(self, action):
        assert action == 5 or self.time % 2
        return *super().step(action)[:4], self._info() | {"cost": {"a": 1.0, "b": 0.5}}


def vector(mode, wrapped=False):
    env = SyncVectorEnv([lambda: Labelled(3), lambda: Labelled(4)], autoreset_mode=mode)
    return VectorWrapper(env) if wrapped else env


class SelfResetting(gymnasium.Wrapper):
    def __init__(self, env, key):
        super().__init__(env)
        self.key = key

    def step(self, action):
        seen, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            last = {self.key: seen, "final_info": info}
            seen, info = self.env.reset()
            info = info | last
        return seen, reward, terminated, truncated, info


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
def test_an_environment_that_resets_itself_is_bootstrapped_from_its_last_observation(key):
    plain, own = (lambda: Labelled(3)), (lambda: SelfResetting(Labelled(3), key))
    jax.tree.map(assert_array_equal, *(roll(hosted(make, 2), 8) for make in (plain, own)))


def test_infos_as_a_list_give_what_infos_as_a_dictionary_give():
    def rollout(wrap):
        return roll(hosted(lambda: wrap(vector(AutoresetMode.SAME_STEP)), 2), 8)

    listed = rollout(gymnasium.wrappers.vector.DictInfoToList)
    jax.tree.map(assert_array_equal, rollout(VectorWrapper), listed)
    assert listed.cost.all()


def test_a_stable_baselines3_vec_env_is_named_as_one():
    class DummyVecEnv(Counter):
        step_async = env_method = None

    for task in (lambda: DummyVecEnv(), DummyVecEnv()):
        with pytest.raises(InputError, match="Stable-Baselines3 VecEnv"):
            tether.check(task)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_no_transition_spans_a_reset_under_any_autoreset_mode(mode, wrapped):
    env = hosted(lambda: vector(mode, wrapped), 4)
    rollout = roll(env, 12)
    real = rollout.alive[..., 0]
    assert real.all() != (wrapped and mode is AutoresetMode.NEXT_STEP)
    before, after = (x.agents["agent"][..., 0, 0] for x in (rollout.observation, rollout.next))
    assert_array_equal(after[real], before[real] + 1)
    assert_array_equal(rollout.first, real & (before == 0))
    for copy, length in enumerate([3, 4, 3, 4]):
        ended = rollout.truncated[:, copy]
        assert ended.sum() >= 2
        assert (rollout.totals.length[ended, copy] == length).all()
        assert (rollout.totals.cost[ended, copy] == [length, length / 2]).all()
    cost_estimate = estimate_costs(
        CostEstimate.empty(1, 1), rollout, (Limit("b", 1, "step"),), env.spec, 1
    )
    assert cost_estimate.cost.item() == 0.5


def test_a_vector_environment_sets_the_copies_of_a_run(tmp_path):
    def make():
        return gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")

    tether.train("ppo", make, steps=384, out=tmp_path, quiet=True)
    figures = tether.evaluate(tmp_path, task=make, episodes=10)
    assert figures["return"] == figures["length"] > 8
    with pytest.raises(InputError, match=r"has 3 copies\. Make --envs a multiple"):
        tether.train("ppo", make, envs=4, out=tmp_path, overwrite=True)


def test_a_cost_that_gymnasium_would_round_is_pointed_out():
    class Mixed(Counter):
        def step(self, action):
            return *super().step(action)[:4], {"cost": 0.5 if self.time > 1 else 0}

    with pytest.warns(UserWarning, match="always give a float"):
        roll(hosted(lambda: SyncVectorEnv([Mixed] * 2)), 4)


class Latecomer(Relay):
    """`early` joins after one step. The state is the time, for as long as anyone is there."""

    def reset(self, seed=None, options=None):
        super().reset()
        self.agents.remove("early")
        return self._observe(), {}

    def step(self, actions):
        result = super().step(actions)
        if self.time == 1:
            self.agents = list(self.possible_agents)
            result[0].update(self._observe())
        return result

    def state(self):
        return np.stack([[self.time, 7] for _ in self.agents])[0]


def test_an_agent_may_join_late_and_the_state_is_read():
    rollout = roll(hosted(Latecomer, with_state=True), 5)
    assert rollout.alive[:, 0, 2].tolist() == [False, True, False, False, False]
    assert rollout.totals.cost[3, 0, :, 0].tolist() == [4, 4, 3]
    assert rollout.observation.state[:, 0, 0].tolist() == [0, 1, 2, 3, 0]
    assert rollout.next.state[:, 0, 0].tolist() == [1, 2, 3, 3, 1]


@pytest.mark.parametrize(
    "state", [lambda env: np.ones(len(env.agents)), lambda env: [1, 1, np.inf if env.time else 1]]
)
def test_an_unsound_state_is_pointed_out_and_stops_nothing(state):
    with pytest.warns(UserWarning, match=r"not always \(3,\) finite numbers"):
        rollout = roll(hosted(type("Odd", (Relay,), {"state": state}), with_state=True), 5)
    assert (rollout.observation.state == 1).all()


def test_a_registered_environment_may_give_six_values():
    gymnasium.register("SixValues-v0", "support.toys:Throttle", max_episode_steps=5)
    found = tether.check("gym:SixValues-v0", steps=50)
    assert found["costs"]["cost"] == pytest.approx(found["return"]) != 0


@pytest.mark.parametrize("field", ["observation", "reward", "cost"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named_before_it_reaches_the_weights(field, value, tmp_path):
    class Poisoned(Relay):
        steps = 0

        def step(self, actions):
            seen, rewards, *flags, infos = super().step(actions)
            self.steps += 1
            places = {"observation": (seen, "early"), "reward": (rewards, "early")}
            place, key = places.get(field, (infos.get("early"), "cost"))
            if self.steps == 37:
                place[key] = value
            return seen, rewards, *flags, infos

    with pytest.raises(RunStopped, match=f"the {field} of 'early' is not finite at step 145"):
        tether.train("mappo", Poisoned, out=tmp_path, **SMALL)
    assert tether.resume(tmp_path, task=Poisoned, quiet=True).metrics["steps"] == 256


def test_a_nan_observation_never_comes_back_as_an_action(tmp_path):
    class Strict(Counter):
        action_space = gymnasium.spaces.Box(1, 2, (1,))

        def step(self, action):
            seen, *rest = super().step(action)
            return seen * (np.nan if self.time == 2 else 1), *rest

    with pytest.raises(RunStopped, match="observation of 'agent' is not finite at step 5"):
        tether.train("ppo", Strict, out=tmp_path, **SMALL)


@pytest.mark.extensive
def test_mpe2_trains_on_its_state_and_a_controller_on_the_observations(tmp_path):
    make = simple_spread_v4.parallel_env
    run = tether.train("mappo", make, out=tmp_path, **SMALL)
    assert read_policy(tmp_path / "policy.safetensors").task.state_shape == (54,)
    assert tether.evaluate(run.path, task=make, episodes=4)["length"] == 25
    run = tether.train("mappo", make, centralised=True, out=tmp_path, overwrite=True, **SMALL)
    assert set(run.policy.act(make().reset()[0])) == {"agent_0", "agent_1", "agent_2"}


def test_walkers_drop_out_of_a_sisl_task_one_by_one():
    def make():
        return multiwalker_v10.parallel_env(
            terminate_on_fall=False, remove_on_fall=True, max_cycles=150
        )

    with pytest.warns(UserWarning, match=r"state\(\)"):  # Its own fails once a walker has gone.
        rollout = roll(hosted(make, with_state=True), 200)
    assert set(rollout.alive.sum(axis=2).ravel()) > {3}
    assert not rollout.reward[~rollout.alive].any()
    assert rollout.alive[1:][rollout.ended[:-1]].all()


def test_a_jaxmarl_task_steps_compiled_as_it_does_by_itself():
    real = jaxmarl.make("MPE_simple_speaker_listener_v4", max_steps=3)
    task, key = JaxMarl(real), jax.random.PRNGKey(0)
    state, theirs = task.reset(key)[0], real.reset(key)[1]
    for time in range(4):
        moves = {"speaker_0": np.int32(time % 3), "listener_0": np.int32(time)}
        state, step = task.step(state, {agent: x[None] for agent, x in moves.items()}, key)
        seen, theirs, rewards, done, _ = real.step_env(key, theirs, moves)
        for agent in moves:
            assert_allclose(step.next.agents[agent][0], seen[agent])
            assert step.reward[agent][0] == rewards[agent]
        assert (step.truncated, step.terminated) == (done["__all__"], False)
    assert step.truncated
    with pytest.raises(InputError, match="LogWrapper wraps"):
        JaxMarl(type("LogWrapper", (), {"__getattr__": lambda _, name: getattr(real, name)})())


def test_a_jaxmarl_task_may_have_costs_masks_a_state_and_deaths():
    class Duel(type(jaxmarl.make("MPE_simple_spread_v3"))):
        def reset(self, key):
            seen, state = super().reset(key)
            return seen | {"world_state": np.zeros(2)}, state

        def get_avail_actions(self, state):
            return dict.fromkeys(self.agents, jax.numpy.arange(5) > 2)

        def step_env(self, key, state, actions):
            seen, state, rewards, done, _ = super().step_env(key, state, actions)
            done = done | {"agent_1": state.step >= 2}
            return (
                seen | {"world_state": np.ones(2)},
                state,
                rewards,
                done,
                {"cost": np.arange(3.0)},
            )

    rollout = roll(Batched(JaxMarl(Duel()), 2), 4)
    assert rollout.totals.cost[-1, 0, :, 0].tolist() == [0, 2, 8]
    assert rollout.samples["agent_0"].min() == 3
    assert rollout.next.state.all()
