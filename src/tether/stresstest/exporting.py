"""`tether.export`: cases for other simulators."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tether import exports
from tether.envs.highway import Highway, Scenario
from tether.envs.highway.cars import ROAD_LENGTH
from tether.envs.highway.scenario import Source
from tether.errors import InputError, import_extra, usable_path
from tether.film import Film, Motion
from tether.store.files import write_output
from tether.stresstest.cases import Case, cases_path
from tether.stresstest.filming import film
from tether.stresstest.hearing import hear
from tether.stresstest.playing import Player, Recorded, batch_width
from tether.stresstest.replaying import player_for, stored_cases, victims_for
from tether.stresstest.victims.checks import blank_actions


def export(
    cases: str | os.PathLike[str],
    *,
    openscenario: str | os.PathLike[str],
    line: int | None = None,
    victim: object = None,
    batched: bool = False,
    highway_config: Source | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write each case to the folder `openscenario`, beside its road, and return the cases' files.

    Only background cars react to the victim, so only cases that have some load it.
    `highway_config` replaces each case's.
    """
    path, folder = cases_path(cases), usable_path(openscenario)
    chosen = list(stored_cases(path, line, highway_config))
    import_extra("scenariogeneration", "openscenario")
    files = {case.line: folder / f"case-{case.line:04}.xosc" for case in chosen}
    lanes = {case.scenario.highway.lanes_count for case in chosen}
    roads = {count: folder / f"road-{count}-lanes.xodr" for count in lanes}
    for file in (*files.values(), *roads.values()):
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Choose another folder, or add --overwrite.")
    reactive = [case for case in chosen if any(car.role == "background" for car in case.start)]
    with victims_for(path, victim, batched, None) as victims:
        batches = victims.batches(reactive)

    def films() -> Iterator[tuple[Case, Film]]:
        for batch, driver in batches:
            for hearing in hear(player_for(batch[0], driver), batch):
                yield hearing.case, _until_contact(hearing.film())
        alike: dict[Scenario, list[Case]] = {}
        for case in chosen:
            if all(car.role != "background" for car in case.start):
                alike.setdefault(case.scenario, []).append(case)
        for batch in alike.values():
            yield from _without_victim(batch)

    for count, file in roads.items():
        write_output(file, exports.opendrive(count, ROAD_LENGTH), "--openscenario")
    for case, motion in films():
        description = case.description or f"{path.name}, line {case.line}"
        content = exports.openscenario(motion, roads[motion.lanes].name, description)
        write_output(files[case.line], content, "--openscenario")
    return list(files.values())


def _until_contact(whole: Film) -> Film:
    """What the crash did to the other cars is no part of the scenario."""
    end = max(whole.contact.frame, 1) + 1 if whole.contact else None
    return replace(whole, motion=Motion(*(values[:end] for values in vars(whole.motion).values())))


def _without_victim(cases: Sequence[Case]) -> Iterator[tuple[Case, Film]]:
    """The attackers as they drive when nobody runs into them."""
    scenario = cases[0].scenario
    task, width = Highway(scenario), batch_width(scenario)
    anything = Recorded(blank_actions(scenario.horizon, scenario.highway)[None])
    for first in range(0, len(cases), width):
        batch = cases[first : first + width]
        scripts = [case.script() for case in batch]
        for script in scripts:
            script.start.present[task.victim] = False
        episodes = Player(task, anything).replay(scripts)._replace(observations=None)
        for row, (case, script) in enumerate(zip(batch, scripts, strict=True)):
            taken = film(task, case, episodes, row)
            taken.motion.x[0, taken.victim] = np.asarray(script.start.x)[task.victim]
            yield case, taken
