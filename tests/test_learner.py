"""The learner's parts, against exact values and the mistakes of published implementations."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

from tether.envs import Batched
from tether.errors import InputError
from tether.nn import Network
from tether.onpolicy import Clipped, Lagrangian, Linearised, Sequential, Simultaneous, TrustRegion
from tether.onpolicy.batch import Batch, gather, run_epochs
from tether.onpolicy.critic import rescale
from tether.onpolicy.gauge import Gauge, read_gauge
from tether.onpolicy.learner import Learner
from tether.ops.statistics import masked_mean
from tether.ops.trees import take
from tether.presets import MACPO, MAPPO
from tether.rollout import begin, collect
from tether.settings import update
from tether.spec import Limit

from support.tabular import PROBLEMS, Native, exact, table_of

KEY = jax.random.PRNGKey(0)
EXACT = update(
    MACPO,
    {"reward_discount": 1, "cost_discount": 1, "reward_decay": 1, "cost_decay": 1}
    | {"constraint": {"margin": 0}, "actor": {"hidden": [8]}, "normalise_observations": False},
)


@functools.cache
def played(limit=None, copies=256, settings=EXACT):
    """A learner, its first state, and one whole episode of the two workers in every copy."""
    env = Batched(Native("shared-heat"), copies)
    learner = Learner(settings, env.spec, (limit or Limit("cost", 2.0),))
    state = learner.init(0)
    rollout = collect(env, state.policy, begin(env, state.policy, KEY), 6, settings.cost_discount)
    return learner, state, rollout[1]


def first_agent():
    learner, state, rollout = played()
    return take((state.policy.actors["team"], learner.prepare(state, rollout)[1][0]), 0)


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


@pytest.mark.parametrize(
    ("kind", "scope", "discount", "scale"),
    [
        ("episode", "agent", 1, 1),
        ("episode", "team", 1, 2),
        ("step", "agent", 1, 1 / 6),
        ("discounted", "agent", 0.7, 1),
    ],
)
def test_the_linearised_constraint_predicts_the_exact_change_in_cost(kind, scope, discount, scale):
    settings = replace(EXACT, cost_discount=discount)
    learner, state, rollout = played(Limit("cost", 0.1, kind, scope), 40_000, settings)
    _, (batch,), _ = jax.jit(learner.prepare)(state, rollout)
    actors = state.policy.actors["team"]
    biases = actors.network.biases
    nudged = (*biases[:-1], biases[-1].at[0, 2].add(0.05))
    moved = replace(actors, network=replace(actors.network, biases=nudged))

    def cost(actors):
        problem, table = (
            PROBLEMS["shared-heat"],
            table_of(PROBLEMS["shared-heat"], replace(state.policy, actors={"team": actors})),
        )
        totals = [exact(problem | {"horizon": steps}, table)[1] for steps in range(7)]
        return scale * np.diff(totals) @ discount ** np.arange(6)

    samples, excess = take(batch, 0)
    new, old = (samples.distribution(take(each, 0)) for each in (moved, actors))
    change = settings.step.surrogates(new, old, samples, 1.0)[1]
    # The excess stands for cost - limit, so this ratio is free of every scaling in between.
    wanted = (cost(moved) - cost(actors)) / (cost(actors) - 0.1)
    assert change / excess[0] == pytest.approx(wanted, rel=0.08)


def test_the_units_of_reward_and_cost_do_not_change_the_step():
    learner, state, rollout = played()
    totals = rollout.totals._replace(cost=100 * rollout.totals.cost)
    scaled = rollout._replace(reward=1e-3 * rollout.reward, cost=100 * rollout.cost, totals=totals)
    other = replace(learner, limits=(Limit("cost", 200.0),))
    first, second = (
        flat(each.update(state, data, 0.0, KEY)[0].policy) - flat(state.policy)
        for each, data in ((learner, rollout), (other, scaled))
    )
    assert np.abs(first).max() > 0.01
    assert_allclose(second, first, atol=2e-4)


def test_the_factor_weighs_both_surrogates():
    actor, (samples, _) = first_agent()
    old = samples.distribution(actor)
    new = samples.distribution(jax.tree.map(lambda leaf: leaf * 3, actor))
    once, twice = (TrustRegion().surrogates(new, old, samples, factor) for factor in (1.0, 2.0))
    assert (once != 0).all()
    assert_allclose(twice, 2 * once, rtol=1e-6)


def test_each_agent_gets_the_product_of_earlier_ratios_in_a_random_order():
    learner, state, rollout = played()
    batch, actors = learner.prepare(state, rollout)[1][0], state.policy.actors["team"]
    # Three agents in two groups, each known by the number that stands for its step's state.
    places = [slice(0, 2), slice(0, 1)]
    learners = [(take(actors, places[0]), jnp.arange(2)), (take(actors, places[1]), jnp.array([2]))]
    batches = [take(batch, place) for place in places]

    def enlarged(actor):
        return jax.tree.map(lambda leaf: leaf * 4, actor)

    def improve(actor, who, batch, factor, key):
        return enlarged(actor), who, {"who": who, "factor": factor, "excess": batch.excess}

    sweep = jax.jit(
        lambda key: Sequential().sweep(improve, learners, batches, jnp.ones(1, bool), key)
    )
    orders = {tuple(sweep(jax.random.PRNGKey(seed))[1]["who"].tolist()) for seed in range(40)}
    assert len(orders) == 6

    seen, factor = sweep(KEY)[1], 1.0
    for turn, who in enumerate(seen["who"].tolist()):
        actor, (samples, excess) = take((actors, batch), who % 2)
        assert_allclose(seen["factor"][turn], factor, rtol=1e-5)
        spent = ((factor - 1) * samples.cost_advantage[:, 0]).mean()
        assert_allclose(seen["excess"][turn], excess + spent, atol=1e-6)
        new, old = (
            samples.distribution(a).log_prob(samples.action) for a in (enlarged(actor), actor)
        )
        factor = factor * np.exp(new - old)
    assert np.ptp(factor) > 0.1

    together = Simultaneous().sweep(improve, learners, batches, jnp.ones(1, bool), KEY)[1]
    assert (together["factor"] == 1).all()
    assert_allclose(together["excess"][0], batch.excess[0] / 3)


def improved(step, actor, batch, progress=0.0):
    factor = jnp.ones_like(batch.samples.advantage)
    return jax.jit(step.improve)(actor, step.init(actor), batch, factor, progress, KEY)


def test_a_failed_line_search_keeps_the_weights_and_says_so():
    actor, batch = first_agent()
    # So long a step saturates the policy, and delivers almost none of its predicted gain.
    unconstrained = Lagrangian().shape(batch, jnp.zeros(1))
    after, _, metrics = improved(TrustRegion(max_kl=1e4, tries=2), actor, unconstrained)
    assert_array_equal(flat(after), flat(actor))
    assert (metrics["rejected"], metrics["kl"], metrics["gain"]) == (True, 0, 0)


def test_recovery_lowers_the_cost_within_the_radius_of_the_moment():
    actor, batch = first_agent()
    step, samples = TrustRegion(max_kl=0.02, final_kl_share=0.25), batch.samples
    for progress, radius in ((0.0, 0.02), (1.0, 0.005)):
        after, _, metrics = improved(
            step, actor, batch._replace(excess=jnp.full(1, 50.0)), progress
        )
        new, old = samples.distribution(after), samples.distribution(actor)
        assert metrics["case/recovery"]
        assert radius / 3 < old.kl(new).mean() <= radius
        assert step.surrogates(new, old, samples, 1.0)[1] < 0


@pytest.mark.parametrize("step", [Clipped(entropy_weight=0.1), TrustRegion(entropy_weight=0.1)])
def test_with_no_advantage_the_entropy_bonus_raises_entropy(step):
    actor, (samples, _) = first_agent()
    actor = jax.tree.map(lambda leaf: leaf * 20, actor)
    batch = Batch(samples._replace(advantage=0 * samples.advantage), jnp.zeros(1))
    after, *_ = improved(step, actor, Lagrangian().shape(batch, jnp.zeros(1)))
    assert (
        samples.distribution(after).entropy().mean() > samples.distribution(actor).entropy().mean()
    )


def test_the_clipped_loss_takes_the_pessimistic_side():
    actor, (samples, _) = first_agent()
    samples = take(samples, slice(2))._replace(advantage=jnp.array([1.0, -1.0]))
    earlier = samples.distribution(actor).log_prob(samples.action) - np.log(1.3225)
    assert Clipped().loss(actor, samples, earlier, 2.0)[0] == pytest.approx(1.3225 - 1.2, abs=1e-5)


def test_an_epoch_uses_each_sample_once():
    def step(counts, indices):
        rows, real = gather(jnp.arange(10), indices, 10)
        return counts.at[rows].add(real), {}

    assert (run_epochs(step, jnp.zeros(10), 10, 3, 4, KEY)[0] == 3).all()


@pytest.mark.parametrize("settings", [EXACT, replace(MAPPO, constraint=Lagrangian(initial=1))])
def test_garbage_in_the_slots_of_absent_agents_changes_nothing(settings):
    learner, state, rollout = played(settings=settings)
    alive = np.ones((7, 256, 2), bool)
    alive[3:, ::2, 1] = False

    def updated(garbage):
        def spoil(seen, alive):
            rows = np.where(alive[..., None], seen.agents["team"], garbage)
            return seen._replace(agents={"team": rows}, alive={"team": alive})

        data = rollout._replace(
            observation=spoil(rollout.observation, alive[:-1]),
            next=spoil(rollout.next, alive[1:]),
            alive=alive[:-1],
            samples={
                "team": np.where(alive[:-1, ..., None], rollout.samples["team"], int(garbage != 0))
            },
        )
        return flat(learner.update(state, data, 0.0, KEY)[0])

    assert_array_equal(updated(np.nan), updated(0.0))


def test_popart_keeps_predictions_when_the_statistics_change():
    learner, state, rollout = played()
    critic = learner.update(state, rollout, 0.0, KEY)[0].critics[0]
    features = EXACT.critic.features(
        learner.spec, learner.spec.groups[0], take(rollout.observation, 2)
    )
    wider = critic.targets.including(
        jnp.linspace(-40, 90, 4000).reshape(-1, 2, 2), jnp.ones(1000, bool)
    )
    before, after = (
        EXACT.critic.values(each, features) for each in (critic, rescale(critic, wider))
    )
    assert np.ptp(before) > 0.1
    assert_allclose(after, before, atol=1e-4)


def test_a_cost_is_read_in_its_limits_units_and_never_as_zero_for_want_of_episodes():
    learner, _, rollout = played(settings=replace(EXACT, cost_discount=0.99))
    spec = replace(learner.spec, horizon=100)
    limits = tuple(Limit("cost", 5, kind) for kind in ("episode", "step", "discounted"))
    early = take(rollout._replace(cost=jnp.ones_like(rollout.cost)), slice(3))
    gauge = read_gauge(Gauge.empty(2, 3), early, limits, spec, 0.99)
    assert_allclose(gauge.cost, [[100, 1, 63.40]] * 2, rtol=1e-4)
    assert_allclose(Lagrangian().adapt(jnp.full(3, 0.5), 10.0, gauge.measured), [0.5, 1, 0.5])

    gauge = read_gauge(gauge, rollout, limits, spec, 0.99)
    paid = np.asarray(rollout.cost[:, :, 0, 0])
    wanted = [paid.sum(axis=0).mean(), paid.mean(), (0.99 ** np.arange(6) @ paid).mean()]
    assert_allclose(gauge.cost[0], wanted, rtol=1e-5)
    assert gauge.error[0, 0] == pytest.approx(paid.sum(axis=0).std(ddof=1) / 16, rel=1e-4)
    assert read_gauge(gauge, early, limits, spec, 0.99).cost[0, 0] == gauge.cost[0, 0]


def test_the_lagrangian_mixes_advantages_at_its_price():
    _, batch = first_agent()
    mixed, samples = Lagrangian().shape(batch, jnp.array([3.0])), batch.samples
    assert_allclose(
        mixed.samples.advantage, (samples.advantage - 3 * samples.cost_advantage[:, 0]) / 4
    )
    assert masked_mean(samples.cost_advantage, samples.active) == pytest.approx(0, abs=1e-5)
    prices = Lagrangian().adapt(jnp.array([1.0, 0.01, 99.9]), jnp.array([2.0, -2.0, 9.0]), True)
    assert_allclose(prices, [1.1, 0, 100])


def test_parts_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="needs the trust-region step"):
        replace(MAPPO, constraint=Linearised())
    with pytest.raises(InputError, match="need one reward"):
        replace(MACPO, team_reward=False)
    with pytest.raises(InputError, match="hidden: entry 1: must be 1 or more"):
        Network((0,))
