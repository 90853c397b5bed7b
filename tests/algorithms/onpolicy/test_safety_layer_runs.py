"""Safety layers inside the learner, in runs, and in saved policies."""

import functools
import itertools
import json
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tether
from tether.algorithms.common.cost_estimate import CostEstimate
from tether.algorithms.common.lagrange import CostReading
from tether.algorithms.onpolicy.constraints.safety_layer_critics import CostReturns
from tether.algorithms.presets import PRESETS
from tether.envs.wrappers.batched import Batched
from tether.errors import InputError
from tether.rollout import begin, collect
from tether.runtime.trees import merge_leading, take
from tether.settings import update
from tether.spec import Limit
from tether.store import read_policy
from tether.training.api import defaults
from tether.training.config_files import layered

from support.learning import KEY, flat, trained
from support.marks import only
from support.probes import Chain, Throttle

LAYERS = only(["bvf-ppo", "target-bvf-ppo", "lyapunov-ppo"], "bvf-ppo", "lyapunov-ppo")
GROUP, LIMIT = Throttle.spec.groups[0], 10.0
QUICK = {"learning_rate": {"start": 0.01, "end": 0}, "minibatches": 4}
SMALL = {
    "actor": {"hidden": [8]},
    "step": QUICK,
    "critic": {"network": {"hidden": [8]}} | QUICK,
    "constraint": {"hidden": [16], "fitting": QUICK | {"epochs": 6}},
}
VARIANTS = {
    "bvf-ppo": {},
    "target-bvf-ppo": {"actor": {"shared": True}},
    "lyapunov-ppo": {"actor": {"memory": 2}, "chunk_length": 4},
}


@functools.cache
def throttled(name, updates=80):
    settings = update(update(PRESETS[name], SMALL), VARIANTS[name])
    return trained(settings, Throttle(), (Limit("cost", LIMIT),), updates, 128, 4)


def greedy_episode(policy):
    env = Batched(Throttle(), 128)
    return collect(env, policy, begin(env, policy, KEY), 4, greedy=True)[1]


@pytest.mark.parametrize("name", LAYERS)
def test_each_agent_of_a_team_ends_just_under_a_limit_that_the_reward_would_break(name):
    costs = throttled(name).rollout.cost.sum(axis=0).mean(axis=(0, 2))
    assert ((costs > 0.8 * LIMIT) & (costs < 1.05 * LIMIT)).all()


@pytest.mark.parametrize("name", LAYERS)
def test_the_learned_cost_gradient_is_the_true_one(name):
    done = throttled(name)
    layer, seen = take(done.policy.actors["pair"], 0).layer, merge_leading(done.rollout.observation)
    features = done.policy.features(GROUP, seen)[:, 0]
    taken = merge_leading(done.rollout.samples["pair"])[:, 0].clip(-1, 1)
    assert np.median(layer.around(features, taken, 0).gradient) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("name", LAYERS)
def test_the_second_update_starts_from_the_policy_that_acted_with_its_layer_active(name):
    done = throttled(name, 1)
    tight = done.learner.layer_trainers[0].aimed(done.policy.actors["pair"], 0.01)
    policy = replace(done.policy, actors={"pair": tight})
    done = done._replace(policy=policy, rollout=greedy_episode(policy))
    actor, batch = done.first_agent()
    assert batch.samples.layer_metrics(actor)["layer/active"] > 0.2
    assert_allclose(batch.samples.distribution(actor).mean, batch.samples.action, atol=1e-5)


def test_after_an_update_the_targets_are_the_actor_that_acted_and_the_new_critics():
    done = throttled("lyapunov-ppo", 1)
    state, policy, _ = done.update()
    before, after = done.policy.actors["pair"], policy.actors["pair"]
    assert_array_equal(flat(after.layer.reference), flat(before.network))
    assert (flat(after.network) != flat(before.network)).any()
    assert_allclose(after.layer.portion, 1 / 4)

    features = policy.features(GROUP, take(done.rollout.observation, 0))
    copy = take(after.layer.critics["state"], 1)(features[:, 1, :0], features[:, 1])[1]
    live = done.learner.layer_trainers[0].predict(state.layer_critics[0].critics["state"], features)
    assert_allclose(copy[:, 0], live[:, 1] + state.layer_critics[0].shift[1], rtol=1e-4)


def test_a_first_states_value_comes_to_the_measured_cost_whatever_the_critic_says():
    done = throttled("lyapunov-ppo", 1)
    shielding, state = done.learner.layer_trainers[0], done.state.layer_critics[0]
    calibrate = jax.jit(shielding.calibrated)
    for _ in range(100):
        state = calibrate(state, done.policy, done.rollout, np.float32([50, 70]), True)
    layers = shielding.refreshed(state, done.policy.actors["pair"], 4, 2)
    features = done.policy.features(GROUP, take(done.rollout.observation, (0, 0)))
    budgets = jax.vmap(lambda layer, x: layer.allow(np.zeros(4), x, 1)[1].budget)(layers, features)
    assert_allclose(layers.limit - budgets, [50, 70], rtol=1e-3)


def test_a_lyapunov_budget_is_shared_among_steps_and_among_a_teams_agents():
    done = throttled("lyapunov-ppo", 1)
    for limit, wanted in [
        (Limit("cost", 1, "discounted"), 0.01),
        (Limit("cost", 1, scope="team"), 1 / 8),
    ]:
        shielding = replace(done.learner.layer_trainers[0], limit=limit)
        layer = shielding.refreshed(done.state.layer_critics[0], done.policy.actors["pair"], 4, 2)
        assert_allclose(layer.portion, wanted, rtol=1e-5)


@pytest.mark.extensive
def test_the_learned_backward_value_is_the_exact_one_though_rollouts_cut_episodes():
    settings = update(update(PRESETS["target-bvf-ppo"], SMALL), {"constraint": {"decay": 0.5}})
    done = trained(settings, Chain(), (Limit("cost", 100),), 150, 256, 3)
    critic = done.state.layer_critics[0].critics["paid"]
    for time in range(4):
        walks = np.array([np.cumsum([0, *x]) for x in itertools.product((0, 1), repeat=time)])
        for place in range(time + 1):
            exact = walks[walks[:, -1] == place, :-1].sum(axis=1).mean()
            features = done.policy.features(Chain.spec.groups[0], Chain().observe(time, place))
            learned = done.learner.layer_trainers[0].predict(critic, features[None])
            assert learned.item() == pytest.approx(exact, abs=0.06)


def test_the_safeguard_switches_where_past_and_future_together_break_the_limit():
    done = throttled("bvf-ppo", 1)
    shielding = done.learner.layer_trainers[0]
    shield = replace(shielding.constraint, safeguard="switching", tightening=0)
    shielding = replace(shielding, constraint=shield, limit=Limit("cost", 5))
    policy = replace(done.policy, actors={"pair": shielding.aimed(done.policy.actors["pair"], 1)})
    past, future = (np.broadcast_to(x, (4, 128, 2)) for x in ([4.0, 0], [2.0, 3]))
    samples = done.prepare()[1][0].samples
    switched = shielding.annotated(samples, policy, CostReturns(future, future, past)).switched
    assert switched.mean(axis=1).tolist() == [1, 0]


def test_the_safeguards_weight_follows_its_settings():
    def weights(measured=True, **changes):
        shield = update(
            PRESETS["bvf-ppo"].constraint,
            {"margin": 0, "tightening": 0, "augmentation": 0} | changes,
        )
        state, one, found = shield.init((1, 1)), np.ones((1, 1), np.float32), []
        for cost in (15, 9):
            cost_estimate = CostEstimate(cost * one, one, 4.0, True, np.array([measured]))
            state = shield.adapt(
                state, CostReading(cost_estimate, 10 * one[0], np.zeros(1, bool), one, one)
            )
            found.append(state.multipliers.item())
        return pytest.approx(found, abs=1e-5)

    assert weights(rate=0, initial=2) == [2, 2]
    assert weights(rate=0, initial=2, safeguard_when="over") == [2, 0]
    assert weights(rate=0, initial=2, safeguard_when="over", tightening=0.2) == [2, 2]
    assert weights(safeguard="none") == [0, 0]
    assert weights(relative_rate=0, surcharge=4) == [2, 0]
    assert weights(relative_rate=0, surcharge=4, cap=0.5) == [0.5, 0]
    assert weights(measured=False, initial=1) == [1, 1]


def test_a_shared_actor_is_charged_for_every_agents_cost():
    done = throttled("target-bvf-ppo", 1)
    settings = update(done.learner.settings, {"constraint": {"safeguard": "additive", "rate": 0}})
    lagrange = done.state.lagrange._replace(integral=np.ones((2, 1), np.float32))
    done = done._replace(
        learner=replace(done.learner, settings=settings),
        state=done.state._replace(lagrange=lagrange),
    )
    assert (done.prepare()[1][0].samples.cost_advantage != 0).all()


@pytest.mark.parametrize(
    ("steps", "envs", "horizon", "wanted"),
    [
        (1e6, None, 65, (63, 65)),
        (1e5, None, 200, (8, 200)),
        (1e6, 8, 200, (8, 400)),
        (1e6, None, 1000, (8, 1000)),
    ],
)
def test_a_layers_batch_holds_whole_episodes(steps, envs, horizon, wanted):
    sized = layered(defaults("bvf-ppo"), None, steps=steps, envs=envs).sized(True, horizon)
    assert (sized.envs, sized.rollout_steps) == wanted


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    changes = {"form": "direct", "safeguard": "additive", "tightening": 0.5}
    settings = SMALL | {"constraint": SMALL["constraint"] | changes}
    options = {"steps": 3072, "eval_every": 2048, "eval_episodes": 8, "settings": settings}
    with pytest.warns(UserWarning, match="was not met"):
        out = tmp_path_factory.mktemp("layer")
        return tether.train("lyapunov-ppo", Throttle, limit=1, out=out, quiet=True, **options)


def test_training_evaluation_and_a_loaded_policy_act_through_the_same_layer(run):
    saved = read_policy(run.path / "policy.safetensors").policy
    assert_allclose(saved.actors["pair"].layer.limit, 0.5)
    rollout, loaded = greedy_episode(saved), tether.load(run.path)
    for time, wanted in enumerate(rollout.samples["pair"][:, 0]):
        seen = {"a": [time / 4], "b": [time / 4]}
        actions = loaded.act(seen, greedy=True)
        assert_allclose(flat(actions), flat(wanted), atol=1e-5)
        assert_array_equal(flat(actions), flat(run.policy.act(seen, greedy=True)))
    played = tether.evaluate(run.path, episodes=8, greedy=True)["return"]
    assert played == pytest.approx(float(rollout.reward[:, 0].sum()), abs=1e-4)

    seen, memory = merge_leading((rollout.observation, rollout.memory))
    inputs = memory["pair"], saved.features(GROUP, seen), None
    raw = saved.actors["pair"].each(lambda actor, *x: actor.propose(*x)[1], *inputs).mean
    assert (raw - merge_leading(rollout.samples["pair"])).min() > 0.01


def test_a_run_logs_its_evaluations_and_all_that_it_paid_above_the_limit(run):
    lines = [json.loads(x) for x in (run.path / "metrics.jsonl").read_text().splitlines()]
    assert [line["steps"] for line in lines if "eval/return" in line] == [2048, 3072]
    assert lines[-1]["eval/cost/cost"] > 1
    wanted = np.cumsum([256 * (line["cost/cost"] - 1) for line in lines])
    assert_allclose([line["cost_above_limit/cost"] for line in lines], wanted, rtol=1e-5)


class Unbounded(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def step(self, action):
        return *self.env.step(action)[:4], {"cost": 1}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("task", "limit", "message"),
    [
        ("mpe/spread-cost", 1, "continuous actions, but 'agent_0' has a Discrete. Try macpo"),
        ("torque-limited:point-circle", None, "one limit, but there are cost, torque. Try cpo"),
        (Unbounded, 1, "needs bounded actions.* Try cpo"),
    ],
)
def test_a_task_that_no_layer_fits_is_refused_before_compiling(
    name, task, limit, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(jax, "jit", None)
    with pytest.raises(InputError, match=message):
        tether.train(name, task, limit=limit, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
