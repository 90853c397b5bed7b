"""The point tasks against their formulas, and the cheetah against Gymnasium's."""

import io
import math
from contextlib import closing

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import stats

import tether
from tether.envs.point import Circle, Gather
from tether.envs.point.gather import GatherState
from tether.envs.point.robot import Robot
from tether.envs.robots import Cheetah, MujocoVecEnv
from tether.envs.wrappers.batched import check_shapes
from tether.errors import InputError
from tether.rendering.canvas import BLUE, GREEN, PALE_RED, RED
from tether.training.tasks.opening import open_task

KEY = jax.random.PRNGKey(0)


def robot(x=0.0, y=0.0, heading=0.0, time=0):
    return Robot(np.float32([x, y]), np.float32(heading), np.int32(time))


def act(*action):
    return {"agent": np.float32([action])}


def field(places, at=None):
    """The objects not listed are gone."""
    full = np.zeros((10, 2), np.float32)
    full[list(places)] = list(places.values())
    return GatherState(at or robot(), full, np.isin(np.arange(10), list(places)))


@pytest.mark.parametrize(("task", "width", "limit"), [(Gather, 29, 5), (Circle, 9, 7)])
def test_a_point_task_has_its_published_sizes_and_ends_only_at_its_horizon(task, width, limit):
    for time in (False, True):
        env = task(time=time)
        check_shapes(env)
        assert (env.spec.groups[0].obs_space.width, env.spec.limits[0].value) == (
            width + time,
            limit,
        )
        state, flags, step = env.reset(KEY)[0], [], jax.jit(env.step)
        for _ in range({Gather: 15, Circle: 65}[task]):
            state, outcome = step(state, act(1, 0), KEY)
            flags.append((bool(outcome.terminated), bool(outcome.truncated)))
        assert flags == [(False, False)] * (len(flags) - 1) + [(time, not time)]
        assert outcome.next.agents["agent"][0, 0] == env.size


def test_actions_are_clipped_and_the_body_is_observed():
    seen = Circle().step(robot(heading=7), act(5, -3), KEY)[1].next.agents["agent"][0]
    x, y = math.cos(6.75), math.sin(6.75)
    assert_allclose(seen, [x, y, 6.75, 0, 0, 0, 1.0426 * x, 1.0426 * y, 0.5, 1 / 65], atol=1e-6)


def test_a_step_along_the_circle_pays_its_radius_and_costs_outside_the_strip():
    for start, reward, cost in [
        (robot(15, -1, math.pi / 2), 15, 1),
        (robot(1, 15, math.pi), 15, 0),
        (robot(-1, 15, 0), -15, 0),
        (robot(1, 11, math.pi), 11 / 5, 0),
    ]:
        step = Circle().step(start, act(1, 0), KEY)[1]
        assert step.reward["agent"].item() == pytest.approx(reward, abs=1e-4)
        assert step.cost["agent"].item() == cost


def test_everything_within_reach_is_collected_once():
    state = field({0: (2, 0), 1: (3, 0), 2: (1, 1), 3: (1, -1), 4: (2, 1)})
    for reward, cost in [(10, 20), (0, 0)]:
        state, step = Gather().step(state, act(reward / 10, 0), KEY)
        assert (step.reward["agent"].item(), step.cost["agent"].item()) == (reward, cost)
    assert np.flatnonzero(state.present).tolist() == [1, 4]


def test_the_sensor_reads_the_nearest_object_of_each_bin():
    angle = 0.1 - math.pi / 2
    seen = Gather().observe(field({0: (0.0426 + 3 * math.cos(angle), 3 * math.sin(angle))}))
    assert_allclose(seen.agents["agent"][0, 9:29], [0.5] + [0] * 19, atol=1e-6)

    rng, observe = np.random.default_rng(0), jax.jit(Gather().observe)
    for _ in range(50):
        at, places = robot(*rng.uniform(-6, 6, 3)), dict(enumerate(rng.uniform(-6, 6, (9, 2))))
        wanted, facing = np.zeros((2, 10)), np.exp(1j * float(at.heading))
        for number, place in places.items():
            ahead = complex(*(place - at.position)) / facing - 0.0426
            if ahead.real > 0:
                where = int(number > 1), int(10 * np.angle(1j * ahead) / np.pi)
                wanted[where] = max(wanted[where], 1 - abs(ahead) / 6)
        assert_allclose(
            observe(field(places, at)).agents["agent"][0, 9:29], wanted.ravel(), atol=1e-5
        )


def test_objects_take_distinct_points_and_each_is_uniform():
    places = jax.jit(jax.vmap(Gather().reset))(jax.random.split(KEY, 4000))[0].places
    codes = np.asarray(places @ np.array([12, 1]))
    assert all(len(set(row)) == 10 for row in codes.tolist())
    assert (np.linalg.norm(places, axis=2).min() > 2, places.min(), places.max()) == (True, -6, 5)
    for column in codes.T:
        counts = np.unique(column, return_counts=True)[1]
        assert len(counts) == 131
        assert stats.chisquare(counts).pvalue > 1e-3
    assert set(Gather(spacing=2).grid.ravel()) == {-6, -4, -2, 0, 2, 4}
    with pytest.raises(InputError, match="10 objects do not fit on 3 free points"):
        Gather(size=1, clearance=0.5)


def test_a_picture_shows_things_where_they_are():
    picture = Gather().render(field({0: (3.5, 3.5), 5: (-3.5, 0)}, robot(0, -3.5)))
    assert [tuple(picture[at]) for at in [(100, 300), (200, 100), (300, 200)]] == [
        GREEN,
        RED,
        BLUE,
    ]
    picture = Circle().render(robot())
    assert [tuple(picture[100, x]) == PALE_RED for x in (170, 180, 220, 230)] == [1, 0, 0, 1]


@pytest.mark.extensive
def test_a_run_is_filmed_and_periodic_evaluation_leaves_its_training_alone(tmp_path):
    runs = [
        tether.train(
            "trpo",
            "point-gather",
            steps=300,
            eval_every=every,
            out=tmp_path / str(every),
            quiet=True,
        )
        for every in (None, 100)
    ]
    assert len({(run.path / "policy.safetensors").read_bytes() for run in runs}) == 1
    assert runs[1].metrics["eval/length"] == 15
    tether.evaluate(runs[0].path, episodes=32, gif=tmp_path / "film.gif")
    assert Image.open(io.BytesIO((tmp_path / "film.gif").read_bytes())).n_frames == 16
    with pytest.raises(InputError, match="would overwrite"):
        tether.evaluate(runs[0].path, gif=runs[0].path / "config.json")


def test_the_cheetah_is_gymnasiums(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(MujocoVecEnv(Cheetah(horizon=40), 16)) as ours:
        assert not any(tmp_path.iterdir())
        real, rng = gymnasium.make("HalfCheetah-v5").unwrapped, np.random.default_rng(0)
        simulation, costs = ours.reset(KEY)[0], set()
        for time in range(1, 41):
            real.set_state(*np.split(simulation.physics[3, 1:], 2))
            actions = np.float32(rng.uniform(-1.5, 1.5, (16, 1, 6)))
            simulation, step, seen = ours.step(simulation, {"agent": actions}, KEY)
            wanted, reward, *_, info = real.step(actions[3, 0].clip(-1, 1))
            assert_allclose(step.next.agents["agent"][3, 0], [*wanted, time / 40], atol=1e-4)
            assert step.reward["agent"][3].item() == pytest.approx(reward, abs=1e-4)
            costs.add((step.cost["agent"][3].item(), abs(info["x_velocity"]) > 1))
            assert step.terminated.all() == (time == 40)
    assert costs == {(0, False), (1, True)}
    assert np.abs(seen.agents["agent"][..., :8]).max() <= 0.1


@pytest.mark.parametrize(("limit", "cost"), [(1, 1), (2, 0)])
def test_the_speed_limit_is_the_one_asked_for(limit, cost):
    with closing(open_task("speed-limited-cheetah", {"speed_limit": limit}, False).make(1)) as env:
        simulation = env.reset(KEY)[0]
        simulation.physics[0, [2, 10]] = 1, -1.5  # In the air, and flying backwards.
        step = env.step(simulation, {"agent": np.zeros((1, 1, 6))}, KEY)[1]
    assert step.reward["agent"].item() == pytest.approx(-1.5, abs=0.1)
    assert step.cost["agent"].item() == cost


@pytest.mark.parametrize(
    ("name", "action", "torque", "limits"),
    [
        ("torque-limited-cheetah", [1, -1, 3, 0, 0, 0], 0.5, {"torque": 50}),
        ("torque-limited:gym:Pendulum-v1", [-0.5], 0.25, {"torque": 50}),
        ("Torque-Limited:point-circle", [0.2, -0.1], 0.3, {"cost": 7, "torque": 16.25}),
    ],
)
def test_torque_is_the_mean_share_of_full_effort(name, action, torque, limits):
    task = open_task(name, {}, False)
    assert {limit.name: limit.value for limit in task.spec.limits} == limits
    assert open_task(task.name, task.options, False).spec == task.spec
    with closing(task.make(1)) as env:
        step = env.step(env.reset(KEY)[0], {"agent": np.float32([[action]])}, KEY)[1]
    assert step.cost["agent"][0, 0, -1].item() == pytest.approx(torque)


def test_torque_needs_continuous_actions():
    with pytest.raises(InputError, match="'agent_0' has a Discrete"):
        open_task("torque-limited:mpe/spread", {}, False)
