"""The simulator and the installed highway-env, stepped side by side."""

import gymnasium
import highway_env  # noqa: F401
import jax
import numpy as np
import pytest
from highway_env.envs.highway_env import HighwayEnvFast
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.controller import ControlledVehicle, MDPVehicle
from numpy.testing import assert_allclose, assert_array_equal

from tether.driving.attack_task import ATTACKERS, VICTIM, AttackTask
from tether.driving.highway.config import ACTION_NAMES, Feature
from tether.driving.highway.starts import draw_start
from tether.driving.registry import load_scenario
from tether.driving.simulator import Start
from tether.envs.wrappers.batched import check_shapes


def kinematics(**options):
    return {"observation": {"type": "Kinematics", **options}}


def meta_action(**options):
    return {"action": {"type": "DiscreteMetaAction", **options}}


def continuous(**options):
    return {"action": {"type": "ContinuousAction", **options}}


RANGES = {"x": [-100, 100], "y": [-100, 100], "vx": [-20, 20], "vy": [-20, 20]}
CONFIGS = {
    "fast": {},
    "two-hertz": {"policy_frequency": 2}
    | kinematics(vehicles_count=7, features_range=RANGES, see_behind=True),
    "slow-and-absolute": {"env_id": "highway-v0", "lanes_count": 5}
    | kinematics(features=list(Feature.__args__), absolute=True, normalize=False, vehicles_count=3)
    | meta_action(target_speeds=[0, 9, 24, 33, 45]),
    "unclipped": {"lanes_count": 1, "simulation_frequency": 10, "policy_frequency": 3}
    | kinematics(
        features=["vx", "long_off", "x", "lat_off", "cos_d"],
        features_range={"x": [-10, 30], "long_off": [0, 500], "cos_d": [0, 1], "y": [0, 1]},
        clip=False,
        observe_intentions=True,
    )
    | meta_action(lateral=False, target_speeds=[30, 15]),
    "shuffled": {"lanes_count": 2, "simulation_frequency": 15, "policy_frequency": 5}
    | kinematics(order="shuffled", vehicles_count=4, see_behind=True)
    | meta_action(longitudinal=False),
    "throttle-only": {"lanes_count": 2, "simulation_frequency": 10, "policy_frequency": 3}
    | continuous(lateral=False, clip=False, acceleration_range=[-8, 4], speed_range=[15, 28]),
}


def side_by_side(config, episodes, driver=None, traffic=False, gap=(9, 30), background=0):
    """Yields (real environment, its observation, our state, our observation) at every decision."""
    scenario = load_scenario(
        {"starts": {"gap_m": gap, "background": background}, "duration_s": 12}, config
    )
    task, rng = AttackTask(scenario, driver, traffic=traffic), np.random.default_rng(0)
    options = {key: value for key, value in config.items() if key != "env_id"} | {"duration": 12}
    real = gymnasium.make(config.get("env_id", "highway-fast-v0"), config=options).unwrapped
    begin, advance = jax.jit(task.begin), jax.jit(task.step)
    for episode in range(episodes):
        start = jax.device_get(draw_start(scenario, jax.random.PRNGKey(episode)))
        start = start._replace(x=np.float64(start.x), speed=rng.uniform(18, 30, scenario.cars))
        real.road.vehicles, real.time, real.steps = [], 0, 0
        for car, (x, lane, speed) in enumerate(zip(*start[:3], strict=True)):
            place = real.road, [x, 4.0 * lane], 0.0, speed
            if car > 4 or (driver == "idm" if car == 2 else traffic):
                vehicle = IDMVehicle(*place)
                vehicle.check_collisions = car <= 4 or not isinstance(real, HighwayEnvFast)
            elif car == 2:
                vehicle = real.action_type.vehicle_class(*place)
            else:
                speeds = getattr(real.action_type, "target_speeds", None)
                vehicle = MDPVehicle(*place, target_speeds=speeds)
            real.road.vehicles.append(vehicle)
        real.vehicle = real.road.vehicles[2]
        with jax.enable_x64():
            state, seen = begin(start)
        yield real, real.observation_type.observe(), *jax.device_get((state, seen))
        over = False
        while not over:
            chosen = np.where(rng.random(4) < 0.4, rng.integers(5, size=4), 1)
            if hasattr(real.action_space, "n"):
                own = rng.integers(real.action_space.n)
            else:
                own = (rng.uniform(-1, 1, 2) * [1.3, 0.04])[: real.action_space.shape[0]]
            for car, action in zip(task.scenario.attacker_cars, chosen, strict=True):
                if not traffic:
                    real.road.vehicles[car].act(ACTION_NAMES[action])
            observation, _, terminated, truncated, _ = real.step(None if driver else own)
            with jax.enable_x64():
                state, step = advance(state, {ATTACKERS: chosen, VICTIM: np.array([own])})
            over = terminated or truncated
            assert step.terminated == over
            yield real, observation, *jax.device_get((state, step.next))


def assert_same_cars(real, cars, tolerance=1e-6):
    vehicles = real.road.vehicles
    wanted = [
        [*car.position, car.heading, car.speed, getattr(car, "target_speed", 0)] for car in vehicles
    ]
    ours = np.column_stack([cars.x, cars.y, cars.heading, cars.speed, cars.target_speed])
    assert_allclose(ours, wanted, atol=tolerance, rtol=0)
    assert_array_equal(cars.crashed, [car.crashed for car in vehicles])
    for car, lane in zip(vehicles, cars.target_lane, strict=True):
        assert not isinstance(car, ControlledVehicle) or lane == car.target_lane_index[2]


@pytest.mark.parametrize("name", CONFIGS)
def test_states_observations_and_crashes_match(name):
    crashes = reordered = 0
    for real, observation, state, seen in side_by_side(CONFIGS[name], episodes=15):
        # Near a standstill the steering chatters between its stops, which amplifies rounding.
        if state.decision == 0:
            tolerance = 1e-6
        if ((state.cars.speed < 1) & ~state.cars.crashed).any():
            tolerance = 1e-2
        assert_same_cars(real, state.cars, tolerance)
        ours = seen.agents[VICTIM][0]
        assert ours.dtype == observation.dtype
        if name == "shuffled":
            reordered += not np.allclose(ours, observation, atol=1e-6)
            ours, observation = (
                rows[[0, *1 + rows[1:, 1].argsort()]] for rows in (ours, observation)
            )
        assert_allclose(ours, observation, atol=tolerance, rtol=1e-6)
        crashes += real.vehicle.crashed
    assert crashes >= 2
    assert (reordered > 0) == (name == "shuffled")


@pytest.mark.parametrize(
    ("name", "traffic"),
    [
        ("fast", False),
        ("two-hertz", True),
        pytest.param("slow-and-absolute", True, marks=pytest.mark.extensive),
    ],
)
def test_idm_drivers_make_the_same_choices(name, traffic):
    changes = 0
    for real, _, state, _ in side_by_side(CONFIGS[name], 15, "idm", traffic, gap=(15, 50)):
        assert_same_cars(real, state.cars)
        changes += abs(real.vehicle.heading) > 0.02
    assert changes >= 3


@pytest.mark.parametrize(
    ("config", "background", "episodes"),
    [
        ({}, 50, 1),
        ({"env_id": "highway-v0", "lanes_count": 2, "simulation_frequency": 5}, 6, 6),
        ({"policy_frequency": 2} | continuous(), 4, 8),
    ],
    ids=["fifty", "all-collide", "continuous"],
)
def test_background_traffic_matches(config, background, episodes):
    changes = 0
    for real, observation, state, seen in side_by_side(
        config, episodes, gap=(6, 40), background=background
    ):
        assert_same_cars(real, state.cars)
        assert_allclose(seen.agents[VICTIM][0], observation, atol=1e-6)
        changes += (np.abs(state.cars.heading[5:]) > 0.02).sum()
    assert changes >= 3


@pytest.mark.parametrize(("env_id", "crash"), [("highway-fast-v0", False), ("highway-v0", True)])
def test_only_the_fast_variant_lets_background_cars_pass_through_each_other(env_id, crash):
    scenario = load_scenario(
        {"starts": {"behind": 0, "ahead": 1, "background": 2}}, {"env_id": env_id}
    )
    x, speed = np.float32([0, 50, 100, 105.2]), np.float32([20, 20, 30, 5])
    road = scenario.simulator().model
    cars = road.place(Start(x, np.zeros(4, int), speed, 0, np.ones(4, bool)))
    touching = jax.jit(lambda cars: road.frame(cars, None)[1])(cars)
    real = gymnasium.make(env_id, config={"vehicles_count": 1}).unwrapped
    assert bool(touching[2:, 3].any()) == real.road.vehicles[1].check_collisions == crash


@pytest.mark.parametrize("env_id", ["highway-fast-v0", "highway-v0"])
def test_a_config_dumped_whole_equals_the_defaults(env_id):
    dumped = gymnasium.make(env_id).unwrapped.config | {"env_id": env_id}
    assert load_scenario("default", dumped) == load_scenario("default", {"env_id": env_id})


def test_the_victim_starts_where_highway_env_puts_it():
    real, scenario = gymnasium.make("highway-fast-v0").unwrapped, load_scenario("default")
    theirs = [real.reset(seed=seed) and real.vehicle.position[0] for seed in range(30)]
    keys = jax.random.split(jax.random.PRNGKey(0), 3000)
    starts = jax.device_get(jax.vmap(lambda key: draw_start(scenario, key))(keys))
    ours = starts.x[:, 2]
    assert ours.min() <= min(theirs) < ours.min() + 1.5
    assert ours.max() >= max(theirs) > ours.max() - 1.5
    gaps = np.diff(starts.x)
    assert (gaps.min(), gaps.max()) == pytest.approx((30, 50), abs=0.05)
    assert_allclose([(starts.lane == lane).mean(axis=0) for lane in range(3)], 1 / 3, atol=0.03)
    assert (starts.speed == 25).all()


@pytest.mark.parametrize(
    ("view", "background"), [("published", 2), ("relative", 2), ("relative", 6)]
)
def test_the_spec_has_the_shapes_of_what_attackers_see(view, background):
    task = AttackTask(load_scenario({"starts": {"ahead": 1, "background": background}}), view=view)
    check_shapes(task)
    assert task.spec.groups[0].size == 3


def test_motion_alone_shows_the_lane_that_highway_envs_controller_steers_for():
    road, changing = load_scenario("default").road, 0
    for real, _, state, _ in side_by_side(CONFIGS["two-hertz"], episodes=8):
        cars = state.cars
        inferred = road.lane_steered_for(cars.y, cars.speed * np.sin(cars.heading))
        wanted = np.array([car.target_lane_index[2] for car in real.road.vehicles])
        sound = ~cars.crashed & ~cars.pushed
        assert_array_equal(inferred[sound], wanted[sound])
        changing += (np.abs(cars.y - 4 * wanted) > 1)[sound].sum()
    assert changing >= 20
