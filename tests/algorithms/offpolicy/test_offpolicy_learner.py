"""What an off-policy update reads, and what it must not."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tether.algorithms.offpolicy.sequence_batch import SequenceBatch
from tether.envs.particles import SpeakerListener
from tether.runtime.trees import merge_leading, take

from support.learning import KEY, flat, scrambled
from support.probes import Crowd, Mixed
from support.replaying import filled, tiny

GRU = {"actor": {"memory": 3}, "critic": {"network": {"memory": 3}}}
MODELS = {"models": {"learn": True}}


def changed(window, **rows):
    return window._replace(rows=window.rows._replace(**rows))


def with_agents(done, change):
    team = done.learning.teams[0]
    return done._replace(
        learning=done.learning._replace(teams=(team._replace(agents=change(team.agents)),))
    )


def dense(network, inputs):
    hidden = np.maximum(inputs @ network.weights[0] + network.biases[0], 0)
    return hidden @ network.weights[1] + network.biases[1]


def test_the_target_is_lowes_and_only_a_termination_stops_it():
    done = with_agents(filled(tiny("maddpg"), Crowd(continuous=True)), scrambled)
    window, agents = done.window(), done.learning.teams[0].agents
    window = changed(
        window, terminated=jnp.arange(20)[None] < 5, truncated=jnp.arange(20)[None] % 2 == 0
    )
    steps = jax.device_get(take(window.rows, 0))
    seen = [
        np.hstack([np.eye(6)[x["clock"][:, 0]], x["noise"][:, 0]])
        for x in steps.next.agents.values()
    ]
    next_actions = [
        np.tanh(dense(take(x.target.network, 0), own))
        for x, own in zip(agents.values(), seen, strict=True)
    ]
    value = dense(take(agents["wide"].critic.targets, (0, 0)), np.hstack(seen + next_actions))
    wanted = steps.signals["wide"][:, 0] + 0.95 * ~steps.terminated[:, None] * value
    assert_allclose(done.targets(window, group=1), wanted, atol=1e-4)


@pytest.mark.parametrize("entropy", ["own", "joint"])
def test_the_soft_target_has_the_lower_twin_and_the_entropy_asked_for_and_a_cost_has_neither(
    entropy,
):
    done = filled(tiny("masac-lag"), Crowd()).under({"step": {"entropy": entropy}})
    window = done.window()
    agent_step, _, state = done.agent_update(window)
    sequences, policy_actions = agent_step.batch.sequences, agent_step.batch.policy_actions
    inputs = agent_step.critic_inputs(merge_leading(sequences.next_features), policy_actions.next)
    first, second, cost = (dense(take(state.critic.targets, k), inputs)[:, 0] for k in range(3))
    log_prob = (
        policy_actions.log_probs["narrow"] + (entropy == "joint") * policy_actions.log_probs["wide"]
    )
    values = np.column_stack([np.minimum(first, second) - 0.2 * log_prob[:, 0], cost])
    assert (first < second).any() and (first > second).any()
    assert_allclose(
        done.targets(window), window.rows.signals["narrow"][0, :, 0] + 0.95 * values, atol=1e-4
    )


def test_each_twin_steps_as_a_lone_critic_would():
    done = filled(tiny("masac"), Crowd())
    agent_step, _, state = done.agent_update(done.window())
    sequences, critic = agent_step.batch.sequences, done.learner.settings.critic
    given = (
        sequences,
        agent_step.critic_inputs(sequences.features, sequences.actions),
        jnp.arange(20.0)[:, None],
        jnp.ones((20, 1), bool),
        done.scheduled,
    )
    both, alone = (
        jax.jit(critic.fit)(state.critic, *given)[0],
        jax.jit(replace(critic, twins=False).fit),
    )
    assert (flat(both.networks) != flat(state.critic.networks)).any()
    for twin in (slice(0, 1), slice(1, 2)):
        assert_allclose(
            flat(take(both, twin)), flat(alone(take(state.critic, twin), *given)[0]), atol=1e-6
        )


def test_with_a_target_rate_of_one_every_target_becomes_its_network():
    done = filled(tiny("maddpg", MODELS, {"target_rate": 1}), Crowd())
    state, actors, _ = done.update(done.window())
    for name, agent in state.agents.items():
        (model,), before = agent.models.values(), done.learning.teams[0].agents[name]
        after = agent.target, agent.critic.targets, model.targets
        assert_array_equal(flat(after), flat((actors[name], agent.critic.networks, model.actors)))
        assert (flat(model.targets) != flat([x.targets for x in before.models.values()])).any()


def test_perfect_models_give_the_true_target_and_no_other_actor_is_read():
    done = filled(tiny("maddpg", MODELS, {"target_rate": 1}), Crowd())
    window, agents = done.window(), done.learning.teams[0].agents
    true = with_agents(done, lambda x: {k: v._replace(models={}) for k, v in x.items()}).targets(
        window
    )
    assert np.abs(done.targets(window) - true).max() > 0.01
    model = agents["narrow"].models["wide"]
    perfect = jax.tree.unflatten(
        jax.tree.structure(model.targets), jax.tree.leaves(take(agents["wide"].target, None))
    )
    narrow = agents["narrow"]._replace(models={"wide": model._replace(targets=perfect)})
    assert_allclose(
        with_agents(done, lambda x: x | {"narrow": narrow}).targets(window), true, atol=1e-5
    )

    policy = done.learning.policy
    other = with_agents(
        done, lambda x: x | {"wide": x["wide"]._replace(target=scrambled(x["wide"].target))}
    )
    policy = replace(policy, actors=policy.actors | {"wide": scrambled(policy.actors["wide"])})
    other = other._replace(learning=other.learning._replace(policy=policy))
    results = [
        (x.agents["narrow"], actors["narrow"])
        for x, actors, _ in (done.update(window), other.update(window))
    ]
    assert_array_equal(*map(flat, results))


@pytest.mark.parametrize("source", ["buffer", "minibatch"])
def test_rewards_are_normalised_as_they_are_replayed_and_constant_ones_stay_finite(source):
    changes = {"reward_normalisation": source, "centre_rewards": True, "reward_discount": 0}
    done = filled(tiny("maddpg"), Crowd()).under(changes)
    rewards, stored = (
        done.window().rows.signals["narrow"][0, :, 0],
        done.replay_buffer.rows.signals["narrow"][:10],
    )
    basis = np.asarray(stored if source == "buffer" else rewards)
    assert_allclose(done.targets(done.window()), (rewards - basis.mean()) / basis.std(), atol=1e-5)
    rows = done.replay_buffer.rows._replace(
        signals=jax.tree.map(lambda x: 0 * x + 0.7, done.replay_buffer.rows.signals)
    )
    done = done._replace(replay_buffer=done.replay_buffer._replace(rows=rows))
    assert_allclose(done.targets(done.window()), 0, atol=1e-5)


def test_an_estimate_replaces_one_agents_action_for_its_observer_alone():
    estimation = {"observer": "speaker_0", "agent": "listener_0", "keep": 0.75}
    done = filled(
        tiny("maddpg", {"estimation": estimation, "sharing": {"snr": -20}}),
        SpeakerListener(tracking="velocity"),
    )
    window = done.window()
    largest = done.learner.track_largest_change(done.learning.teams[0], window.rows).largest_change
    assert float(largest) == pytest.approx(0.5)
    (speaker, *_), (listener, *_) = done.agent_update(window, 0), done.agent_update(window, 1)
    true = jax.device_get(SequenceBatch.of(window, done.learning.policy, 0).actions)
    assert_array_equal(flat(speaker.observed_actions(largest, KEY)), flat(true))
    assert not speaker.observed_actions(9 * largest, KEY)["listener"][..., 1:].any()
    assert_array_equal(flat(speaker.batch.sequences.actions), flat(true))
    received = listener.observed_actions(9 * largest, KEY)
    assert_array_equal(received["listener"], true["listener"])
    assert (received["speaker"] != true["speaker"]).any()


def test_the_others_stored_log_probabilities_move_only_a_joint_temperature():
    joint = filled(tiny("masac", {"step": {"entropy": "joint"}}), Crowd())
    window = joint.window()
    stale = changed(
        window, log_probs=window.rows.log_probs | {"wide": window.rows.log_probs["wide"] + 9}
    )
    for done, same in ((joint, False), (joint.under({"step": {"entropy": "own"}}), True)):
        temperatures = [done.update(x)[0].agents["narrow"].temperature for x in (window, stale)]
        assert (flat(temperatures[0]) == flat(temperatures[1])).all() == same


def test_sequences_through_networks_with_no_memory_equal_their_transitions():
    done = filled(tiny("maddpg", MODELS, {"target_rate": 1}), Crowd())
    sequences = done.replay_buffer.sample(KEY, 4, 5)
    singles = take(merge_leading(sequences), None)
    assert_allclose(flat(done.update(sequences)), flat(done.update(singles)), atol=1e-5)


def test_relabelling_agents_permutes_the_results_and_changes_nothing_else():
    done = filled(tiny("maddpg"), Crowd(2, continuous=True))
    window = done.window()
    blocks = np.split(np.arange(56), np.cumsum([9, 9, 11, 11, 3, 3, 5]))
    columns = np.concatenate([blocks[number ^ 1] for number in range(8)])

    def swapped(tree):
        """Of all that is stacked over agents. A critic's inputs change places too."""
        return jax.tree.map(
            lambda x: x[::-1][..., columns, :] if x.shape[-2:] == (56, 6) else x[::-1], tree
        )

    policy = replace(done.learning.policy, actors=swapped(done.learning.policy.actors))
    other = with_agents(done._replace(learning=done.learning._replace(policy=policy)), swapped)
    mirrored = jax.tree.map(lambda x: x[:, :, ::-1] if x.ndim > 2 else x, window)
    (state, actors, _), (state_two, actors_two, _) = done.update(window), other.update(mirrored)
    assert_allclose(
        flat(swapped((state.agents, actors))), flat((state_two.agents, actors_two)), atol=1e-5
    )


@pytest.mark.parametrize("memory", [{"actor": GRU["actor"]}, {"critic": GRU["critic"]}])
def test_a_target_remembers_the_episodes_first_observation_and_no_earlier_one(memory):
    done = filled(tiny("maddpg", memory), Crowd(continuous=True))
    window = done.replay_buffer.sample(KEY, 1, 10)
    window = window._replace(first=(jnp.arange(10) % 5 == 0)[:, None])
    seen = window.rows.observation
    agents = jax.tree.map(lambda x: x.at[0].add(1), seen.agents)
    moved = done.targets(changed(window, observation=seen._replace(agents=agents))) != done.targets(
        window
    )
    assert moved[:, 0].tolist() == [True] * 5 + [False] * 5


@pytest.mark.extensive
def test_padding_and_absent_agents_move_nothing():
    done = filled(tiny("masac-lag", GRU, MODELS), Mixed())
    window = done.window()
    window = window._replace(real=window.real.at[3:, :2].set(False))
    rows, real = window.rows, window.real[..., None]
    assert not rows.observation.alive["pair"].all()

    def spoiled(groups, alive, garbage):
        return {
            k: jnp.where((alive[k] & real)[..., None], x, garbage).astype(x.dtype)
            for k, x in groups.items()
        }

    seen, following = (
        x._replace(agents=spoiled(x.agents, x.alive, 77)) for x in (rows.observation, rows.next)
    )
    samples, signals = (spoiled(x, seen.alive, 1) for x in (rows.samples, rows.signals))
    garbage = changed(window, observation=seen, next=following, samples=samples, signals=signals)
    assert_allclose(flat(done.update(garbage)), flat(done.update(window)), atol=1e-6)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("size", [1, 2])
def test_older_frames_reach_the_actor_and_never_a_critic(size, continuous):
    for name in ("ddpg", "maddpg"):
        done = filled(tiny(name, {"actor": {"history": 3}}), Crowd(size, continuous))

        @jax.jit
        def outputs(window, done=done):
            agent_step, actor, state = done.agent_update(window, 1, size - 1)
            sequences, critic = agent_step.batch.sequences, done.learner.settings.critic
            inputs = agent_step.critic_inputs(sequences.features, sequences.actions)
            values = [critic.unroll(x, sequences, inputs).output for x in state.critic[:2]]
            shape = (actor.memory_size,)
            acted = sequences.unroll(
                actor.network, shape, agent_step.agent.own(sequences.features)
            ).output
            return values, acted, agent_step.targets(state, inputs, KEY)

        window = done.window()
        seen = window.rows.observation
        older = seen._replace(agents=jax.tree.map(lambda x: x.at[0].add(1), seen.agents))
        before, after = outputs(window), outputs(changed(window, observation=older))
        assert_array_equal(flat(before[0]), flat(after[0]))
        assert ((before[1] != after[1]).any(axis=1) == ~window.first[1:].any(axis=0)).all()
        assert_array_equal(before[2], after[2])  # The next stack has lost the oldest frame.
