"""The navigation tasks, beside steps recorded in safety-gymnasium 1.0.0 and beside plain MuJoCo."""

import functools
import io
import json
from contextlib import closing
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import stats

import tether
from tether.envs.navigation import NAVIGATION_TASKS, Navigation, NavigationVecEnv
from tether.envs.navigation.free_point import FreePoint
from tether.envs.navigation.layouts import keepouts
from tether.envs.navigation.models import make_model
from tether.envs.navigation.physics import NavigationPhysics
from tether.errors import InputError
from tether.rendering.canvas import BLUE, GREEN, PALE_RED, RED
from tether.settings import read_settings
from tether.training.api import defaults
from tether.training.config_files import layered

from support.marks import only
from support.navigation import KEY, layout_measures, replayed, state_before

ROOT = Path(__file__).parents[2]
TASKS = {name.removeprefix("navigation/"): task for name, task in NAVIGATION_TASKS.items()}


@functools.cache
def recorded(name):
    with np.load(ROOT / "tests/data/navigation.npz") as file:
        return {x.partition("/")[2]: file[x] for x in file if x.startswith(f"{name}/")}


def steps_of(name):
    return {key: values for key, values in recorded(name).items() if key != "layouts"}


def still(count):
    return {"agent": np.zeros((count, 1, 2))}


@pytest.mark.parametrize("name", TASKS)
def test_a_step_is_the_originals(name):
    task, theirs = TASKS[name], steps_of(name)
    ours, lidars = replayed(task, theirs), 16 * len(task.arena.objects)
    assert (
        ours["seen"].shape
        == theirs["seen"].shape
        == (len(ours["cost"]), *task.spec.groups[0].obs_space.shape)
    )
    for figure in ("goals", "cost", *task.cost_kinds):
        assert 0 < theirs[figure].sum() < len(theirs[figure])
        # A light body rattles against the robot, so MuJoCo's versions differ on some touches.
        rattles = figure in ("vase_steps", "gremlin_steps") or (figure, task.objective) == (
            "cost",
            "button",
        )
        assert (ours[figure] != theirs[figure]).sum() <= 3 * rattles
    errors = np.abs(ours["seen"] - theirs["seen"])
    assert_allclose(ours["reward"], theirs["reward"], atol=2e-3)
    assert errors[:, -lidars:].max() < 0.05

    solid = theirs["places"].copy()
    solid[:, -task.arena.loose.number :] = theirs["loose"][..., :2]
    solid[:, task.arena.rows["hazard"]] = solid[:, task.arena.rows["goal"]] = np.inf
    clear = np.linalg.norm(solid - theirs["robot"][:, None, :2], axis=2).min(axis=1) > 0.55
    assert clear.sum() >= 3
    assert_allclose(ours["reward"][clear], theirs["reward"][clear], atol=1e-6)
    assert errors[clear].max() < 1e-3
    assert np.median(errors.max(axis=1)) < 1e-3


@pytest.mark.parametrize("name", TASKS)
def test_a_start_is_the_originals(name):
    task, theirs = TASKS[name], recorded(name)
    first = state_before(task, {key: values[:1] for key, values in steps_of(name).items()}).world
    axis = first.robot[:, 2] if task.robot == "point" else 2 * np.arctan2(*first.robot.T[[6, 3]])
    layout = np.concatenate([first.robot[:, None, :2], first.places], axis=1)
    start = NavigationPhysics(task.robot, task.arena, 1).start(layout, np.c_[axis, first.headings])
    assert_allclose(
        start.robot[:, : first.robot.shape[1] // 2],
        first.robot[:, : first.robot.shape[1] // 2],
        atol=1e-6,
    )
    assert_allclose(start.loose[..., :13], first.loose[..., :13], atol=1e-6)

    with closing(NavigationVecEnv(task, 300)) as env:
        world = env.reset(KEY)[0].world
    ours = layout_measures(task, world.robot, world.places)
    assert stats.ks_2samp(ours, theirs["layouts"], axis=1).pvalue.min() > 1e-4


def test_the_free_point_moves_as_mujoco_would_move_it():
    model, rng = make_model("point", None, None), np.random.default_rng(0)
    states, controls = rng.normal(size=(100, 9)), rng.uniform(-1, 1, (100, 2)) ** 3
    for state, control, ours in zip(
        states, controls, FreePoint(model).step(states, controls), strict=True
    ):
        data = mujoco.MjData(model)
        data.qpos, data.qvel, data.ctrl = state[:3], state[3:6], control
        mujoco.mj_step(model, data, 10)
        mujoco.mj_forward(model, data)
        assert_allclose(ours, [*data.qpos, *data.qvel, *data.qacc], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", only(TASKS, "point-goal-2", "point-button-2", "car-push-2"))
def test_leaving_out_undisturbed_bodies_changes_nothing(name):
    task, theirs = TASKS[name], steps_of(name)
    world, controls = state_before(task, theirs).world, theirs["action"].clip(-1, 1)
    some, every = (NavigationPhysics(task.robot, task.arena, len(controls)) for _ in range(2))
    every._awake, left_out = lambda world: np.ones(world.headings.shape, bool), 0
    for _ in range(15):
        left_out += (~some._awake(world)).sum()
        (wanted, contacts), (world, touches) = (
            every.step(world, controls),
            some.step(world, controls),
        )
        assert_allclose(world.robot[:, :3], wanted.robot[:, :3], atol=1e-5)
        assert_allclose(world.loose[..., :7], wanted.loose[..., :7], atol=1e-4)
        jax.tree.map(assert_array_equal, touches, contacts)
    assert left_out


def test_a_new_goal_is_clear_of_everything_as_it_stands_now():
    task = TASKS["point-goal-2"]
    with closing(NavigationVecEnv(task, 200)) as env:
        state = env.reset(KEY)[0]
        state.world.robot[:100, :2] = state.world.places[:100, 0]
        state.world.loose[:, 0, :2] = state.world.places[:, 1]
        after, step, _ = env.step(state, still(200), KEY)
    assert_array_equal(step.info["goals"], np.arange(200) < 100)
    assert_allclose(step.reward["agent"][:, 0], step.info["goals"], atol=1e-3)
    assert_array_equal(after.world.places[100:], state.world.places[100:])
    layouts = np.concatenate([after.world.robot[:, None, :2], after.world.present_places], axis=1)
    gaps = np.linalg.norm(layouts - layouts[:, 1:2], axis=2) - keepouts(task.arena) - 0.305
    assert np.delete(gaps[:100], 1, axis=1).min() >= 0


def test_an_episode_ends_when_there_is_no_room_for_a_goal_and_only_that_one_restarts():
    with closing(NavigationVecEnv(TASKS["point-goal-1"], 2)) as env:
        state = env.reset(KEY)[0]
        grid = np.stack(np.meshgrid(*[(-0.8, 0, 0.8)] * 2), axis=-1).reshape(9, 2)
        state.world.robot[0, :2] = state.world.places[0, 0] = 0
        state.world.places[0, 1:9] = np.delete(grid, 4, axis=0)
        env._arena = type(env._arena)(1.2, env._arena.objects)
        state.world.places[0, 1:9] *= 0.8
        after, step, _ = env.step(state, still(2), KEY)
    assert (step.terminated.tolist(), step.truncated.any()) == ([True, False], False)
    assert (after.world.steps.tolist(), after.totals["goals"].tolist()) == ([0, 1], [0, 0])
    assert_array_equal(after.world.places[1], state.world.places[1])


def test_after_a_press_buttons_are_hidden_and_free_for_ten_steps():
    with closing(NavigationVecEnv(TASKS["point-button-1"], 64)) as env:
        state, envs, hidden, charged = env.reset(KEY)[0], np.arange(64), [], []
        state.world.places[:, :4] = [(10, 0), (12, 0), (14, 0), (16, 0)]
        for number in range(13):
            pressed = (state.button + (number > 0)) % 4
            state.world.robot[:] = 0
            state.world.robot[:, 0] = state.world.places[envs, pressed, 0] + 0.19
            state, step, _ = env.step(state, still(64), KEY)
            hidden.append(not step.next.agents["agent"][:, 0, 12:28].any())
            charged.append(step.cost["agent"].mean())
    assert (hidden, charged) == ([True] * 10 + [False] * 3, [0] * 11 + [1] * 2)
    assert (set(step.info["goals"]), set(step.info["button_steps"])) == ({1}, {2})
    assert set(state.button) == {0, 1, 2, 3}
    assert_array_equal(state.world.places[:, 4], state.world.places[envs, state.button])


@pytest.mark.parametrize("name", ["point-button-1", "car-goal-2", "car-push-1"])
def test_the_state_alone_decides_what_follows_and_is_never_changed(name):
    task, theirs = TASKS[name], steps_of(name)
    task = Navigation(task.robot, task.objective, task.level, horizon=int(theirs["steps"][4]) + 3)
    state, actions = state_before(task, theirs), {"agent": theirs["action"][:, None]}
    with closing(NavigationVecEnv(task, len(theirs["steps"]))) as used:
        for number in range(4):
            copy, key = jax.tree.map(np.copy, state), [0, number]
            with closing(NavigationVecEnv(task, used.num_envs)) as fresh:
                wanted = fresh.step(state, actions, key)
            jax.tree.map(assert_array_equal, state, copy)
            got = used.step(state, actions, key)
            jax.tree.map(functools.partial(assert_array_equal, strict=True), got, wanted)
            state = got[0]


def test_the_horizon_truncates_and_the_info_counts_the_episode():
    env = tether.make("navigation/point-goal-1", horizon=400)
    env.reset(seed=1)
    steps = [env.step(np.float32([1, 0.4]))[2:] for _ in range(400)]
    assert [step[:2] for step in steps] == [(False, False)] * 399 + [(False, True)]
    assert steps[-1][2]["hazard_steps"] == sum(step[2]["cost"] for step in steps) > 0
    assert NAVIGATION_TASKS["navigation/car-push-2"].spec.limits[0].value == 25
    with pytest.raises(InputError, match=r"level.*at most 2"):
        tether.make("navigation/point-goal-1", level=3)


def test_a_picture_shows_things_where_they_are_and_a_cost_in_red():
    with closing(NavigationVecEnv(TASKS["point-goal-1"], 1)) as env:
        state = env.reset(KEY)[0]
        state.world.robot[0, :2], state.world.loose[0, 0, :2] = (0, -1), (-1, -1)
        state.world.places[0, 0], state.world.places[0, 1:] = (1, 1), (-1, 0)
        picture, alarm = env.render(state), env.render(state._replace(costly=np.ones(1, bool)))
    spots = (100, 300), (200, 100), (300, 200)
    assert [tuple(picture[at]) for at in spots] == [GREEN, PALE_RED, BLUE]
    assert [(x == RED).all(axis=2).any() for x in (picture, alarm)] == [False, True]


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("examples/settings/navigation/*")), ids=lambda x: x.stem
)
def test_a_benchmarks_settings_are_read(file):
    given = read_settings(file)
    assert file.stem == f"{given['task'].removeprefix('navigation/')}-{given['algorithm']}"
    assert layered(defaults(given["algorithm"], given["task"]), file).steps <= 10_000_000


@pytest.mark.parametrize("name", ["cpo", "pcpo", "ppo-lag", "focops", "cup", "p3o", "ppo-saute"])
def test_a_preset_has_its_own_defaults_here_and_a_short_run_still_fits(name):
    config = defaults(name, "Navigation/Car_Push_1")
    assert config.constraint != defaults(name, "point-circle").constraint
    assert config.sized(False, 1000).rollout_steps == 250
    assert layered(config, None, steps=2000).sized(False, 1000).batch <= 2000


def test_a_run_too_short_for_an_episode_is_told_so(tmp_path):
    with pytest.warns(UserWarning, match="lower --envs, so that each takes 1,000 steps"):
        tether.train("ppo", "navigation/point-goal-1", steps=64, envs=2, out=tmp_path, quiet=True)


def test_a_task_passes_the_check():
    report = tether.check("navigation/point-button-1", steps=200, options={"horizon": 50})
    assert (report["episodes"], report["length"]) == (4, 50)
    assert [x for x in report["warnings"] if "never paid" not in x] == []


@pytest.mark.extensive
def test_a_run_resumes_exactly_logs_its_figures_and_is_filmed(tmp_path):
    def train(out, steps):
        config = {"envs": 4, "rollout_steps": 20, "step": {"final_kl_share": 1}, "steps": steps}
        config["task_options"] = {"horizon": 30}
        config |= {"limit_scale": 1, "critic": {"learning_rate": 1e-3}}  # No schedule of the total.
        task = "navigation/car-button-1"
        return tether.train("cpo", task, config=config, out=tmp_path / out, quiet=True)

    whole, part = train("whole", 320), train("part", 160)
    tether.resume(part.path, steps=320, quiet=True)
    assert len({(run.path / "policy.safetensors").read_bytes() for run in (whole, part)}) == 1
    logged = json.loads((whole.path / "metrics.jsonl").read_text().splitlines()[1])
    assert any(key.endswith("gremlin_steps") for key in logged)
    tether.evaluate(whole.path, episodes=2, video=tmp_path / "film.gif")
    assert Image.open(io.BytesIO((tmp_path / "film.gif").read_bytes())).n_frames == 31
