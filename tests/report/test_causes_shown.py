"""Causes in the report, read in a real browser, and in the terminal."""

import io
import re
from pathlib import Path

import pytest

from tether.cli.stress_output import show_stress
from tether.report import page as report_page
from tether.report import render_report
from tether.report.headline import overall_verdict
from tether.stresstest.api import StressResult

from support import reports, road_reports
from support.reports import analysis, car, cause


def text(page, selector):
    return " ".join(page.inner_text(selector).split())


def run(**changes):
    rare = cause(2, low=12.0, line=2, team_share=0.0, precision=0.6, repair=None)
    rare["mistake"] |= {"nearest": None}
    return reports.run(**analysis(cause(1), rare) | changes)


def printed(summary):
    out = io.StringIO()
    show_stress(StressResult(Path("first"), summary | {"batched": False}), out, "dqn.zip")
    return " ".join(out.getvalue().split())


def middle(page, selector):
    box = page.locator(selector).bounding_box()
    return complex(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_the_report_leads_with_each_cause_and_keeps_the_kinds_beneath(show):
    page = show(run())
    assert text(page, "h1").startswith("Your policy has two causes of failure")
    assert "own fault in 45.0% of 1,000 episodes." in text(page, ".answer")
    assert re.search("C1 .*7 m/s slower. 75.0% 30.0% 9.0 m/s C2", text(page, "#cause-list"))
    assert "40 failures that no rule fits. 25.0% 40.0%" in text(page, "#unexplained")
    assert page.locator("#cause-list").bounding_box()["y"] < 100
    sections = page.eval_on_selector_all("section", "all => all.map(x => x.id)")
    assert sections[:2] == ["verdict", "causes"]
    assert "Cause C2" in text(page, "#kinds #kind-2 summary")

    first, second = text(page, "#cause-1"), text(page, "#cause-2")
    assert re.search(r"at worst 12.5 m/s.*95.0% .* 200 fresh.*outside it 4.0%", first)
    assert "does right if that car is faster" in first
    assert "speeds up. It is safe if it slows, or changes lane to the right." in first
    assert "in which the victim sees a car." in first
    assert "cases.jsonl --line 1" in first
    assert not re.search("missed it|rough", first)
    assert re.search("missed it. Only exploration.*rough.*None of the changes.*No nearby", second)

    page.click("#cause-1 [data-seek]")
    page.click("#cause-1 summary")
    assert text(page, "#cause-1 .clock") == "6.0 s"
    assert "A2 1 15.0" in text(page, "#cause-1 .observation")
    assert page.locator("#cause-1 .boundary .cursor").count() == 0


def test_both_scenes_are_to_one_scale_and_show_what_was_changed(show):
    page = show(run())
    wrong, right = "#cause-1 .mistake", "#cause-1 .nearest"
    metre = page.locator(f"{wrong} .victim .body").bounding_box()["width"] / 5

    def from_victim(scene, selector):
        there = middle(page, f"{scene} {selector}")
        return pytest.approx((there - middle(page, f"{scene} .victim .body")) / metre, abs=0.1)

    assert from_victim(wrong, ".other .body") == 15
    assert from_victim(wrong, ".background .body") == -20 - 4j
    assert from_victim(right, ".other .body") == 23
    assert from_victim(right, ".former") == 15
    assert page.locator(f"{right} .car text").all_text_contents() == ["A1", "A2", "Ego"]
    assert "Beyond the picture: 1 car." in text(page, right)


def test_the_boundary_encloses_the_points_that_meet_the_rule(show):
    page = show(run())
    box = page.locator("#cause-1 .inside-rule").bounding_box()
    on_screen = r"""path => [...path.getAttribute("d").matchAll(/M(\S+) (\S+?)h/g)]
        .map(([, x, y]) => new DOMPoint(x, y).matrixTransform(path.getScreenCTM()))
        .map(({x, y}) => [x, y])"""

    def inside(selector):
        points = page.locator(f"#cause-1 path{selector}").first.evaluate(on_screen)
        return [
            0 < x - box["x"] < box["width"] and 0 < y - box["y"] < box["height"] for x, y in points
        ]

    assert inside(".erred") == [True] * 7 * 4
    assert inside(".did-right") == [False] * (11 * 6 - 7 * 4)


def test_at_a_junction_the_scene_is_on_the_environments_own_road(show):
    crossing, found = road_reports.crossing().motion, cause(1, smallest=road_reports.finding(1))
    poses = (
        (crossing.x[10, n], crossing.y[10, n], 8.0, crossing.heading[10, n]) for n in (0, 1, 3)
    )
    cars = [
        car(role, *pose) for role, pose in zip(("victim", "other", "third"), poses, strict=True)
    ]
    found["mistake"] |= {"decision": 2, "cars": cars, "nearest": None}
    page = show(road_reports.run(**analysis(found)))
    assert "Tuned team's failures" in text(page, "#cause-1")
    assert page.is_visible("#own-traffic")
    assert page.locator("#cause-1 .mistake .car text").all_text_contents() == ["O1", "A1", "Ego"]
    page.locator("#cause-1 .mistake .scene").scroll_into_view_if_needed()
    for style, on_road in (("victim", True), ("other", True), ("background", False)):
        spot = middle(page, f"#cause-1 .mistake .{style} .body")
        under = "([x, y]) => document.elementsFromPoint(x, y).some(e => e.matches('.asphalt'))"
        assert page.evaluate(under, [spot.real, spot.imag]) is on_road


def test_a_causes_text_stays_text_and_fits_a_phone_and_paper(show):
    nasty = "</script><img src=x onerror=alert(1)>{{ 7 }}" + "w" * 300
    found = cause(1, id=nasty, description=nasty, repair=nasty)
    found["mistake"] |= {"action": nasty, "safe": [nasty]}
    found["rule"][2]["text"] = nasty
    page = show(reports.run(**analysis(found)), width=360)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.emulate_media(media="print")
    assert page.eval_on_selector("#cause-1 .moments", "x => x.checkVisibility()")
    assert page.locator("button:visible").count() == 0


def test_without_room_or_situations_a_cause_keeps_its_words(monkeypatch):
    arguments = run()
    arguments["summary"]["causes"][1]["boundary"]["points"] = []
    bare = len(render_report(**arguments | {"trajectories": {}}).encode())
    monkeypatch.setattr(report_page, "MOST_BYTES", bare + report_page._RESERVE_BYTES + 1000)
    html = render_report(**arguments)
    assert "This animation was left out" in html
    assert "No fresh situation has both" in html
    assert "If that car is 8 m further ahead" in html


def test_the_terminal_leads_with_each_cause():
    said = printed(run()["summary"])
    assert said.startswith("Your policy has two causes of failure")
    assert re.search(
        "C1 .* 7 m/s slower. Share: 75.0% of the trained team's failures, and 30.0% of the 100 "
        "analysed.*95.0% .* 4.0% just outside.*is faster. Smallest case: line 1 .* C2 .*missed it.*"
        "Unexplained: 25.0% .* 40.0% .* own fault in 45.0% .* way number 1",
        said,
    )


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (analysis(failures=0, reason="It was stopped."), "unexplained. It was stopped."),
        (analysis(failures=12), "No rule fits the 12 failures analysed, so 100% are unexplained."),
        ({}, ""),
    ],
)
def test_a_run_that_names_no_cause_says_why_and_leads_with_its_worst_finding(keys, said):
    arguments = reports.run(**keys)
    html, terminal = render_report(**arguments), printed(arguments["summary"])
    assert ('id="worst"' in html, 'id="causes"' in html) == (True, False)
    assert terminal.startswith("Lawful attackers")
    assert said in html
    assert said in terminal
    assert ("unexplained" in terminal) == bool(keys)
    assert not overall_verdict(reports.quiet_run(**keys)["summary"]).cautions
