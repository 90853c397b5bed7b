"""A hardening run's verdict, and its report in a real browser."""

import pytest

from tether.hardening import verdict
from tether.hardening.settings import HardenSettings
from tether.report.page import render_hardening


def policy(fault_rate, explorer=None, straight=0.0, **changes):
    def test(name, rate):
        figures = {"fault_rate": rate, "interval": [rate / 2, 2 * rate], "episodes": 500}
        figures["causes"] = ["It is <b>late</b>."] * (rate > 0.1)
        return figures | {"valid_failure_rate": rate / 2, "valid_failures": 0, "path": name}

    rates = {"fresh": fault_rate, "warm_started": 0.0, "explorer": explorer or 0.0}
    rates["straight_fresh"] = straight
    own = {"episodes": 200, "crash_rate": 0.1, "arrival_rate": 0.5, "mean_speed": 29.0}
    own |= {"return": 30.0, "changed_share": 0.0, "intervals": {"return": [28.0, 32.0]}} | changes
    return {"attacks": {name: test(name, x) for name, x in rates.items()}, "own_traffic": own}


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (policy(0.05, **{"return": 24.0}), None),
        (policy(0.0, explorer=0.06), "Against the explorer, its fault rate is 6.0%"),
        (policy(0.0, **{"return": 23.9}), "from 30 to 23.9, and it had to keep 24"),
        (policy(0.0, crash_rate=0.11), "crashes in 11.0%"),
        (policy(0.0, arrival_rate=0.49), "arrives in 49.0%"),
        (policy(0.0, straight=0.07), "on the straight road, its fault rate is 7.0%"),
        (policy(0.0, changed_share=0.11), "changes 11.0% of its actions"),
        (policy(0.0, mean_speed=14.0), "more than half"),
    ],
)
def test_each_part_of_the_goal_can_be_missed_alone(after, words):
    found = list(verdict.shortfalls(policy(0.4), after, HardenSettings()))
    assert [words in x for x in found] == [True] * bool(words)


def test_cautions_name_a_limit_that_cannot_be_met_and_a_test_that_is_too_short():
    assert "min_speed = 20" in next(verdict.cautions(policy(0.3), 0.05, 20, 0))
    assert not list(verdict.cautions(policy(0.3), 0.05, 20, 20))
    assert not list(verdict.cautions(policy(0.0, straight=0.3), 0.05, 20, 0))
    assert "too short" in next(verdict.cautions(policy(0.04), 0.05, 20, 0))
    assert not list(verdict.cautions(policy(0.01), 0.05, 20, 0))


def test_a_pass_on_one_road_is_doubted_even_if_the_other_road_has_failed():
    tested = policy(0.3, straight=0.04)
    tested["attacks"]["straight_fresh"]["valid_failures"] = 1790
    short, found = verdict.cautions(tested, 0.05, 20, 20)
    assert short.startswith("On the straight road, the tests were too short") and "1,790" in found


def test_a_missed_goal_is_said_first_and_the_plot_shows_the_choice(tab, tmp_path):
    before, after, nasty = policy(0.4), policy(0.2, **{"return": 27.0}), "<img src=x>{{ 7 }}"
    points = (0, 0.4, 30.0, False), (10, 0.1, 20.0, False), (20, 0.2, 27.0, True)
    keys = "steps", "fault_rate", "mean_return", "chosen"
    summary = {
        **dict.fromkeys(("victim", "env"), nasty),
        **{"date": "2027-01-01T00:00", "max_fault_rate": 0.05, "goal_met": False, "warnings": []},
        "headline": verdict.headline(before, after, False),
        "shortfalls": list(verdict.shortfalls(before, after, HardenSettings())),
        **{"before": before, "after": after, "files": ["hardened.onnx"], "max_changed": 0.1},
        "causes": [
            {"id": "C1", "description": nasty, "share": 0.7, "verdict": "gone", "evidence": "None."}
            | {"gate": "gate-straight"}
        ],
        "gates": [{"path": "gate", "passed": False, "headline": "The gate failed."}],
        "candidates": [dict(zip(keys, x, strict=True)) for x in points],
        **{"train_steps": 20, "train_seconds": 1.0},
    }
    (file := tmp_path / "report.html").write_text(render_hardening(summary), encoding="utf-8")
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(file.as_uri())
    assert tab.inner_text("h1").startswith("The goal was not met")
    assert tab.locator("#attacks td b").all_inner_texts()[:2] == ["40.0%", "20.0%"]
    assert "30 (28 to 32) 27 (28 to 32)" in " ".join(
        tab.locator("#own-traffic td").all_inner_texts()
    )
    assert nasty in tab.inner_text("#causes") and tab.locator("img").count() == 0
    assert "In its environment: The gate failed." in tab.inner_text("#causes .caution")
    assert tab.inner_text("#remaining .note") == "It is <b>late</b>. Fresh attackers"
    assert "scores[action] >= 0" in tab.inner_text("#overview pre")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    first, second, chosen = (x.bounding_box() for x in tab.locator("circle.point").all())
    assert second["x"] < chosen["x"] < first["x"] and first["y"] < chosen["y"] < second["y"]
    assert tab.locator("circle.point:not(.hollow)").bounding_box() == chosen
