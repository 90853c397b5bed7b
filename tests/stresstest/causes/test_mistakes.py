"""Traces, and which actions the forecast calls mistakes, against closed forms and the simulator."""

import numpy as np
import pytest

from tether.driving.handling import Handling
from tether.stresstest.analysis.probing import traces_of
from tether.stresstest.causes.features import COLUMNS
from tether.stresstest.causes.forecast import Forecast, Mistake
from tether.stresstest.causes.probing import features_of
from tether.stresstest.causes.situations import TraceTable
from tether.stresstest.causes.traces import Intents
from tether.stresstest.episodes.attacker_policies import random_lawful
from tether.stresstest.episodes.runner import draw_starts

from support.planted import IDLE, LEFT, RIGHT, SCENARIO, SLOWER, runner_of, two_cars

HANDLING = Handling((20.0, 30.0), 5.0, True)
OTHER = 3


def always(action):
    return lambda observations: np.full(len(observations), action)


def at_the_start(traces, handling=HANDLING, **changes):
    table = TraceTable(traces)
    rows = np.flatnonzero(table.decision == 0)
    situations = table.as_played(rows, 0 * rows + OTHER)
    situations = situations._replace(**{x: getattr(situations, x) + y for x, y in changes.items()})
    return table, situations, Forecast(table, situations, handling)


def mistakes(forecast, side=0, acceleration=0):
    each = np.ones(len(forecast.cars.s))
    return forecast.mistakes(Intents(side * each, acceleration * each))


def test_a_trace_has_the_cars_places_and_tells_the_actions_from_the_motion():
    rng = np.random.default_rng(0)
    runner = runner_of(lambda seen: rng.integers(5, size=len(seen)))
    played = runner.play(random_lawful(rng), draw_starts(SCENARIO, 40, rng))
    table = TraceTable(traces_of(runner.task, played, [None] * 40))
    rows = np.flatnonzero(table.decision + 2 < played.length[table.trace])
    at, cars = (table.decision[rows], table.trace[rows]), table.places(table.as_played(rows, rows))
    position = table.paths.at(cars.path, cars.s, cars.lateral)[0][:, :5]
    truth = (played.poses.x + 1j * played.poses.y)[at][:, [2, 0, 1, 3, 4]]
    np.testing.assert_allclose(position, truth, atol=1e-6)

    before, after = (played.states.cars.target_lane[at[0] + n, at[1], 2] for n in (0, 1))
    assert (after != before).sum() > 40
    # The motion may not show at once that one lane change has followed another.
    is_settled = np.abs(played.poses.y[at][:, 2] - 4 * before) < 1.5
    np.testing.assert_array_equal(
        table.intents.side[rows][is_settled], (after - before)[is_settled]
    )
    assert is_settled.mean() > 0.8
    wanted = played.states.cars.target_speed[at[0] + 1, at[1], 2] - played.poses.speed[at][:, 2]
    np.testing.assert_allclose(table.intents.acceleration[rows], wanted / 0.6, atol=1e-6)


def test_driving_on_is_a_mistake_between_the_braking_distances_of_now_and_of_later():
    ahead_m = np.arange(8.25, 45, 0.5)
    forecast = at_the_start(two_cars(always(IDLE), ahead_m, 1, 20, 30)[1])[2]
    braking_m, later_m, margin_m = 10**2 / (2 * 5), 10 * 1.5, 2
    gap_m = ahead_m - 5
    expected = (gap_m > braking_m) & (gap_m < braking_m + later_m + margin_m)
    np.testing.assert_array_equal(mistakes(forecast), expected * Mistake.DRIVES_ON)
    assert not mistakes(forecast, acceleration=-8).any()
    assert not mistakes(forecast, side=1)[gap_m > 15].any()
    is_near = gap_m < 34
    np.testing.assert_allclose(
        forecast.time_to_contact_s()[is_near], gap_m[is_near] / 10, atol=0.25
    )


def test_where_driving_on_is_a_mistake_it_crashes_in_the_simulator_and_braking_does_not():
    rng = np.random.default_rng(1)
    scene = rng.uniform(7, 60, 200), rng.integers(3, size=200), *rng.choice([20, 25, 30], (2, 200))
    (idled, traces), (braked, _) = (two_cars(always(x), *scene) for x in (IDLE, SLOWER))
    wrong = (mistakes(at_the_start(traces)[2]) > 0) & (scene[3] > scene[2])
    assert wrong.sum() >= 5
    assert idled.final_info["crash_rate"][wrong].all()
    assert not braked.final_info["crash_rate"][wrong].any()


@pytest.mark.parametrize(("action", "side"), [(LEFT, -1), (RIGHT, 1)])
def test_a_lane_change_is_a_mistake_where_it_crashes_in_the_simulator(action, side):
    ahead_m = np.array([-15, -9, -4, 0, 4, 9, 15, 0])
    lanes = np.array([1 + side] * 7 + [1 - side])
    played, traces = two_cars(always(action), ahead_m, lanes, 25, 25)
    crashed = played.final_info["crash_rate"]
    assert crashed.sum() == 3
    expected = crashed * Mistake.CHANGES_LANE
    np.testing.assert_array_equal(mistakes(at_the_start(traces)[2], side), expected)


def test_a_victim_that_cannot_slow_enough_must_steer():
    traces = two_cars(always(IDLE), np.array([20.0]), 1, 20, 30)[1]
    stuck = at_the_start(traces, Handling((28.0, 30.0), 5.0, True))[2]
    assert [*mistakes(stuck), *mistakes(stuck, 0, -3), *mistakes(stuck, -1)] == [3, 3, 0]
    assert not mistakes(at_the_start(traces, Handling((28.0, 30.0), 5.0, False))[2]).any()


def test_passing_fast_is_a_mistake_only_in_the_worst_case():
    traces = two_cars(always(IDLE), np.array([25.0, 25.0]), np.array([2, 2]), [20, 30], 30)[1]
    assert mistakes(at_the_start(traces)[2]).tolist() == [0, 0]
    assert mistakes(at_the_start(traces, worst_case=True)[2]).tolist() == [Mistake.DRIVES_ON, 0]


def test_features_are_in_metres_and_seconds_and_follow_the_changes():
    traces = two_cars(always(IDLE), np.array([12.0]), 2, 20, 30)[1]

    def features(**changes):
        row = features_of(*at_the_start(traces, **changes))[0]
        return [row[COLUMNS[x]] for x in ("ahead_m", "slower_m_s", "right_m", "cars", "lanes_left")]

    is_other = np.arange(13) == OTHER
    assert features() == [12, 10, 4, 1, 1]
    assert features(mirrored=True, far_cars=3) == [12, 10, -4, 4, 1]
    assert features(shift_m=-20 * is_other, speed_change=4 * is_other) == [-8, 6, 4, 1, 1]
    assert features(lane_shift=-1, later_s=0.5) == [7, 10, 4, 1, 0]
