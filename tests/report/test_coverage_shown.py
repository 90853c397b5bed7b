"""The report's section on what was covered, read in a real browser."""

from tether.stresstest.coverage.exposure import Exposure
from tether.stresstest.coverage.statement import coverage_of

from support import reports


def test_each_band_says_in_words_how_well_it_was_searched_and_fits_a_phone(show):
    exposure = Exposure()
    exposure.add(reports.surroundings(1500, leader_speed=20, cars_nearby=4), "exploration", 80)
    exposure.add(reports.surroundings(7, leader_speed=30, cars_nearby=2), "trained")
    page = show(reports.run(coverage=coverage_of(exposure.state, "straight road")), width=360)

    def text(selector):
        return " ".join(page.inner_text(f"#coverage {selector}").split())

    assert text("tr:has-text('speed of the car ahead')").endswith(
        "13 to 18 none 18 to 23 1,500 23 to 28 none 28 to 33 7 thin 33 or more none"
    )
    assert "0 none 1 none 2 7 thin 3 none 4 to 5 1,500" in text("tr:has-text('number of cars')")
    assert "Cars start 30 to 50 m apart." in text(".facts")
    assert "81 episodes, with 1,507 decisions" in text(".facts")
    assert "standing traffic was not searched" in text(".gaps")
    assert "Sensor noise" in text(".gaps")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert show(reports.run()).locator("#coverage, [href='#coverage']").count() == 0
