"""The signatures of mistakes, and the varied sample of failures that the archive keeps by them."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tether.driving.highway_env.source import env_source
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.tactics import Tactic
from tether.driving.trajectory import Motion
from tether.settings import build, convert, to_data
from tether.stresstest.own_env.archive import ArchiveState, FindingArchive
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.search import Tactics
from tether.stresstest.own_env.signatures import mistake_signature
from tether.stresstest.own_env.worker import EnvWorker

SCENES = {
    "straight ahead-centre standing 1 held": [
        [(0, 0, 0, 20), (45, 0, 0, 0), (-10, 4, 0, 20)],
        [(40, 0, 0, 20), (45, 0, 0, 0), (30, 4, 0, 20)],
    ],
    "left behind-left faster 0 sped-up": [
        [(0, 0, 0, 20), (-12, -4, 0, 28), (np.nan,) * 4],
        [(44, -2.5, -0.1, 24), (44, -4, 0, 28), (90, 0, 0, 20)],
    ],
    "straight crossing-right slower 0 braked": [
        [(0, 0, 0, 9), (15, 16, -1.57, 8), (-40, 0, 0, 9)],
        [(13, 0, 0, 4), (15, 0, -1.57, 8), (-22, 0, 0, 9)],
    ],
}
"""The victim, the car that it hits and a third, each with x, y, heading and speed."""


@pytest.mark.parametrize("signature", SCENES)
def test_a_signature_names_the_mistake_wherever_on_the_map_it_is_made(signature):
    x, y, heading, speed = np.moveaxis(np.array(SCENES[signature], float), -1, 0)
    for turn, east, north in np.random.default_rng(0).uniform(-9, 9, (20, 3)):
        places = (x + 1j * y) * np.exp(1j * turn) + complex(east, north)
        motion = Motion(places.real, places.imag, heading + turn, speed)
        assert mistake_signature(motion, 0, 1) == signature


def speeds_up(observation):
    return 3


@pytest.fixture(scope="module")
def failure():
    env = env_source("highway-fast-v0", {"lanes_count": 1, "vehicles_count": 2})
    worker = EnvWorker(Setup(env, speeds_up, EnvScenario()))
    return next(x for x in map(worker.own_traffic, range(20)) if x.category == "valid")


def filled(failure, entries, archive=None):
    """An entry is a signature, a seed, a number for the team, and who found it."""
    archive = archive or FindingArchive(lambda episode: {"seed": episode.attack.seed})
    for signature, seed, team, found_by in entries:
        episode = replace(failure.episode, attack=replace(failure.episode.attack, seed=seed))
        outcome = replace(failure, episode=episode, signature=signature)
        archive.enter(outcome, found_by, (Tactic(gap=team / 1000),))
    return archive


def test_a_real_crash_into_a_leader_has_that_signature(failure):
    assert failure.signature.startswith("straight ahead-centre ")


def test_rare_and_late_mistakes_are_sampled_beside_one_that_has_many_signatures(failure):
    common = [(f"straight ahead {n % 40}", n, n, "training") for n in range(600)]
    rare = [
        (f"{side} beside 0", n, n, "exploration") for side in ("left", "right") for n in range(5)
    ]
    archive = filled(failure, common + rare)
    moves = [found.signature.split()[0] for found in archive.sample(15)]
    assert moves[2] == "straight"
    assert Counter(moves) == {"left": 5, "right": 5, "straight": 5}
    whole = archive.sample(1000)
    assert (len(whole), whole[:15]) == (300, archive.sample(15))
    assert len({found.signature for found in whole}) == 42
    assert 0.35 < np.mean([found.case["seed"] >= 300 for found in whole]) < 0.65


def test_one_team_or_one_seed_does_not_fill_the_sample(failure):
    varied = [("a", n, n, "training") for n in range(1, 21)]
    one_seed = [("a", 0, n, "exploration") for n in range(100, 250)]
    one_team = [("a", n, 0, "trained") for n in range(100, 250)]
    archive = filled(failure, varied + one_seed + one_team)
    assert {x.case["seed"] for x in archive.sample(22)} > set(range(1, 21))
    assert [x.case["seed"] for x in archive.team_failures] == list(range(100, 200))
    assert all(convert(x.case["tactics"], Tactics) == x.tactics for x in archive.sample(22))


def test_a_restored_archive_goes_on_alike_and_an_older_one_gives_its_kinds(failure):
    entries = [(f"a {n % 3}", n, n, "training") for n in range(30)]
    stored = json.loads(json.dumps(to_data(filled(failure, entries[:10]).state)))
    restored = filled(failure, [])
    restored.restore(build(ArchiveState, stored))
    expected = to_data(filled(failure, entries).sample(30))
    assert to_data(filled(failure, entries[10:], restored).sample(30)) == expected
    del stored["strata"]
    restored.restore(build(ArchiveState, stored))
    assert len(restored.sample(30)) == 10
