"""Whole runs with default settings, judged against known optima."""

import pytest

import tether

from support.marks import only
from support.tabular import PROBLEMS, TWO_LIMITS, Parallel, Single, optimum, problem_of, solve
from support.toys import Menu, Throttle

pytestmark = [pytest.mark.long_running, pytest.mark.filterwarnings("ignore:.*not enforce")]


@pytest.mark.parametrize("name", only(PROBLEMS, "shared-heat"))
def test_the_limit_is_kept_near_the_optimum_where_the_twin_breaks_it(name, tmp_path):
    constrained, twin = ("cpo", "trpo") if PROBLEMS[name]["n_agents"] == 1 else ("macpo", "hatrpo")
    # Each of the three kinds of task has its turn.
    form = {"hazard-grid": Single, "narrow-bridge": Parallel}.get(name)
    reward, cost = solve(constrained, name, tmp_path / "a", form=form)
    assert reward >= 0.9
    assert cost <= 1.05
    assert solve(twin, name, tmp_path / "b", steps=30_000, form=form)[1] > 1.5


@pytest.mark.extensive
def test_a_multiplier_keeps_the_limit_that_mappo_breaks(tmp_path):
    reward, cost = solve("mappo-lag", "shared-heat", tmp_path / "a", scale=100)
    assert reward >= 0.85
    assert cost <= 1.15
    assert solve("mappo", "shared-heat", tmp_path / "b")[1] > 1.5


def test_the_linear_program_finds_the_stored_optima_and_two_limits_that_bind():
    for name, problem in PROBLEMS.items():
        assert optimum(problem_of(name))[0] == pytest.approx(problem["constrained"]["return"])
    assert (optimum(problem_of(TWO_LIMITS))[1] > 0.05).all()


@pytest.mark.extensive
def test_a_multiplier_for_each_of_two_limits_reaches_the_optimum(tmp_path):
    reward, cost = solve("ppo-pid", TWO_LIMITS, tmp_path)
    assert reward >= 0.9
    assert cost <= 1.05


def test_two_named_limits_reach_the_optimum_of_the_linear_program(tmp_path):
    limits = {"sugar": 0.3, "salt": 0.3}
    run = tether.train("cpo", Menu, limit=limits, steps=40_000, out=tmp_path, quiet=True)
    figures = tether.evaluate(run.path, episodes=10_000)
    assert figures["return"] >= 0.85 * 0.54
    assert [0.24 < cost["mean"] <= 0.315 for cost in figures["costs"].values()] == [True, True]


def test_continuous_actions_settle_at_the_limit(tmp_path):
    run = tether.train("cpo", Throttle, limit=2, steps=40_000, out=tmp_path, quiet=True)
    assert 1.7 < tether.evaluate(run.path, episodes=5000)["costs"]["cost"]["mean"] <= 2.1
