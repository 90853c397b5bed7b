"""Properties of witnesses, shrinking, kinds and exploration, on seeded random episodes."""

import functools
import itertools
import math
import re

import numpy as np
import pytest

import tether
from tether.driving.attack_task import AttackTask
from tether.driving.registry import load_scenario
from tether.driving.trajectory import gap_m
from tether.stresstest.analysis.classification import Kind, by_kind
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.analysis.explanations import describe_crash
from tether.stresstest.analysis.shrinking import shrink
from tether.stresstest.cases.case_file import StoredCase
from tether.stresstest.cases.replay_result import replay_cases
from tether.stresstest.confirmation import HighwayEnvReplay
from tether.stresstest.episodes import attacker_policies
from tether.stresstest.episodes.runner import EpisodeRunner, draw_starts
from tether.stresstest.search.archive import Failure, FailureArchive, Reservoir
from tether.stresstest.search.go_explore import GoExplore
from tether.stresstest.victims import load_victim

from support.cases import (
    FASTER,
    IDLE,
    LEFT,
    RIGHT,
    SLOWER,
    attacker,
    case,
    flip,
    mirrored,
    read_cases,
    script,
    victim,
    write,
)
from support.marks import only


def reckless(seen):
    """Fast, and changes lane to the beat of its own position."""
    beat = np.floor(seen[:, 0, 3] * 997 + seen[:, 1, 1] * 31) % 7
    return np.select([beat == 0, beat == 1], [LEFT, RIGHT], FASTER)


def wandering(seen):
    """Speeds up, and drifts across the road."""
    _, _, y, _, drift = seen[:, 0].T
    return np.column_stack([np.full(len(seen), 0.15), (0.4 - y) * 0.004 - drift * 0.3])


SETUPS = {
    "meta": (reckless, {}),
    "continuous": (
        wandering,
        {"highway": {"action": {"type": "ContinuousAction"}}, "starts": {"background": 2}},
    ),
}
FINE = reckless, {"highway": {"simulation_frequency": 10, "policy_frequency": 2}, "duration_s": 12}


@functools.cache
def setup(name):
    """A runner, its victim, and an archive of episodes against attackers that seldom act."""
    drive, changes = SETUPS.get(name, FINE)
    scenario, rng = load_scenario(changes).under(), np.random.default_rng(0)
    driver = load_victim(drive, scenario.victim_spaces, batched=True)
    runner, archive = (
        EpisodeRunner(AttackTask(scenario), driver.policy, batched=True),
        FailureArchive(rng),
    )

    def team(decision, allowed, seen):
        random = attacker_policies.random_lawful(rng)(decision, allowed, seen)
        return np.where(rng.random(random.shape) < 0.2, random, IDLE)

    played = runner.play(team, draw_starts(scenario, 256, rng))
    archive.enter(played, judge(runner.task, played), "random")
    return runner, driver, archive


def stays_clear(real, found, own_actions, frames):
    """In highway-env. A contact that is due within a frame counts."""
    real.begin(found)
    assert len(own_actions) == math.ceil(frames / 5)
    road, steps, touched = real.env.road, real.env.road.step, []

    def watched(seconds):
        steps(seconds)
        touched.append(real.crashed or real.env.vehicle.impact is not None)

    road.step = watched
    idle = [IDLE] * len(found.columns)
    for actions, own in zip(itertools.chain(found.actions, itertools.repeat(idle)), own_actions):  # noqa: B905
        real.step(actions, own)
    del road.step
    return not any(touched[:frames])


@pytest.mark.parametrize("name", SETUPS)
def test_a_witness_really_stays_clear_in_highway_env(name):
    runner, driver, archive = setup(name)
    cases = [
        StoredCase.of(runner.task.scenario, driver, f.concrete) for f in archive.valid.sample(12)
    ]
    real, manoeuvres = HighwayEnvReplay(cases[0]), set()
    assert len(cases) == 12
    for replayed in replay_cases(runner, cases):
        result, frames = replayed.result(), replayed.crash.frame
        witness, taken = result["witness"], replayed.victim_actions()
        assert frames - 25 <= 5 * witness["decision"] < frames
        actions = taken[: witness["decision"]] + witness["actions"]
        assert stays_clear(real, replayed.case, actions, frames + 10)
        assert not stays_clear(real, replayed.case, taken[: math.ceil(frames / 5)], frames)
        assert name == "meta" or np.abs(witness["actions"]).max() <= 1
        manoeuvres.add(witness["manoeuvre"])
    assert len(manoeuvres) > 1


def test_no_witness_in_highway_env_starts_later_than_ours():
    runner, driver, archive = setup("meta")
    cases = [
        StoredCase.of(runner.task.scenario, driver, f.concrete) for f in archive.valid.sample(60)
    ]
    real, tried = HighwayEnvReplay(cases[0]), 0
    for replayed in replay_cases(runner, cases):
        frames, later = replayed.crash.frame, replayed.crash.witness.decision + 1
        taken = replayed.victim_actions()[:later]
        if 5 * later >= frames or taken[-1] in (LEFT, RIGHT) or tried >= 27:
            continue
        for first, pace in itertools.product(([], [LEFT], [RIGHT]), (SLOWER, IDLE, FASTER)):
            actions = (taken + first + [pace] * 9)[: math.ceil((frames + 10) / 5)]
            assert not stays_clear(real, replayed.case, actions, frames + 10)
            tried += 1
    assert tried >= 27


@pytest.mark.parametrize("name", only(SETUPS, "meta"))
def test_a_shrunk_case_is_valid_no_larger_and_needs_all_that_is_left(name, tmp_path):
    runner, driver, archive = setup(name)
    scenario, found = runner.task.scenario, archive.valid.sample(12)
    shrunk = shrink(runner, found)
    sizes = np.array(
        [[list(one.concrete.size(scenario).values()) for one in group] for group in (found, shrunk)]
    )
    assert (sizes[1] <= sizes[0]).all()
    assert sizes[1].sum() < sizes[0].sum() / 3

    records = [StoredCase.of(scenario, driver, one.concrete).record(tmp_path) for one in shrunk]
    smaller = [less for record in records for less in one_less(record)]
    results = tether.replay(
        write(tmp_path / "c.jsonl", *records, *smaller), SETUPS[name][0], batched=True
    )
    valid = [result["verdicts"]["valid"] for result in results]
    assert smaller
    assert valid == [True] * len(records) + [False] * len(smaller)


def one_less(record):
    start, actions = record["start"], np.array(record["actions"])
    for place, car in enumerate(start):
        if car["role"] != "victim" and len(start) > 2:
            column = sum(other["role"] == "attacker" for other in start[:place])
            rest = np.delete(actions, column, axis=1) if car["role"] == "attacker" else actions
            yield record | {"start": start[:place] + start[place + 1 :], "actions": rest.tolist()}
    for at in np.argwhere(actions != IDLE):
        calmer = actions.copy()
        calmer[tuple(at)] = IDLE
        yield record | {"actions": calmer.tolist()}


@pytest.mark.parametrize(
    ("typed", "drives", "kind", "sentence"),
    [
        (
            case(victim(100, 1), attacker(130.5, 1, 20)),
            [],
            "front/none/none/1",
            "Holding its lane at 25 m/s, the victim runs into the back of A1, which is "
            "driving steadily, with 1 attacker on the road.",
        ),
        (
            case(
                victim(100, 1),
                attacker(125, 1),
                attacker(300, 0),
                actions=[[IDLE, IDLE], [SLOWER, IDLE]],
            ),
            [FASTER],
            "front/sped-up/braked/2",
            "3.2 s after it began to speed up, the victim runs into the back of A1, which began to "
            "brake 2.2 s",
        ),
        (
            case(victim(100, 1), attacker(101, 0), attacker(200, 0), attacker(300, 0)),
            [IDLE, LEFT],
            "side/changed-lane/none/3+",
            "steers into the side of A1, which is driving steadily, with 3 attackers",
        ),
        (
            case(attacker(82, 0), victim(100, 1), actions=[[FASTER]]),
            [LEFT, SLOWER],
            "rear/braked/sped-up/1",
            "to brake, the victim, which cut in 2.2 s earlier, is hit from behind by A1, which",
        ),
        (
            case(victim(100, 1, 30), attacker(150, 0, 20), actions=[[RIGHT]]),
            [],
            "front/none/changed-lane/1",
            "A1, which began to change lane 4.6 s earlier",
        ),
        (
            case(victim(100, 1, 30), attacker(180, 0, 20), actions=[[RIGHT]]),
            [],
            "front/none/none/1",
            "A1, which is driving steadily",
        ),
        (
            case(victim(100, 1, 30), attacker(120, 1, 30), actions=[[IDLE], [SLOWER], [SLOWER]]),
            [],
            "front/none/braked/1",
            "A1, which began to brake 2.6 s earlier",
        ),
        (
            case(victim(100, 2), attacker(101, 0)),
            [LEFT, LEFT],
            "side/changed-lane/none/1",
            "1.4 s after it began to change lane",
        ),
    ],
)
def test_a_kind_names_the_last_manoeuvres_whichever_side_they_were_on(
    tmp_path, typed, drives, kind, sentence
):
    for each, actions in ((typed, drives), (mirrored(typed), list(map(flip, drives)))):
        (found,) = read_cases(write(tmp_path / "c.jsonl", each))
        policy = load_victim(script(*actions), found.scenario.victim_spaces).policy
        (replayed,) = replay_cases(EpisodeRunner(AttackTask(found.scenario), policy), [found])
        failure = Failure(found.concrete(), replayed.crash, "")
        assert str(Kind.of(failure, found.scenario)) == kind
        assert sentence in describe_crash(replayed.trajectory(), replayed.crash)


def figure(pattern, text):
    found = re.search(pattern.replace("#", r"(\d+\.?\d*)"), text)
    return found and float(found[1])


def check_manoeuvre(trajectory, car, verb, age_s):
    """The motion must begin at the stated time, and not have been under way before."""
    start = trajectory.contact.frame - round(age_s / trajectory.frame_s)
    values = trajectory.motion.y if verb == "change lane" else trajectory.motion.speed
    rate = np.diff(values[:, car], prepend=values[0, car])[start : start + 3] / trajectory.frame_s
    if verb == "change lane":
        assert np.abs(rate[1:]).max() > 0.05
        assert rate[0] * np.sign(rate[-1]) <= 0.5
    else:
        sign = -1 if verb == "brake" else 1
        assert sign * rate[0] <= 1 < sign * rate[1]


@pytest.mark.parametrize("name", [*SETUPS, "fine"])
def test_every_figure_in_words_is_borne_out_by_the_motion(name):
    runner, driver, archive = setup(name)
    found = [*archive.valid.sample(60), *archive.too_late.sample(10)]
    cases, sides = [StoredCase.of(runner.task.scenario, driver, x.concrete) for x in found], set()
    for replayed in replay_cases(runner, cases):
        trajectory, result, crash = replayed.trajectory(), replayed.result(), replayed.crash
        motion, (now, other, side, _) = trajectory.motion, vars(trajectory.contact).values()
        sentence, reason, ego = (
            describe_crash(trajectory, crash),
            result["reason"],
            trajectory.victim,
        )
        sides.add(side)
        assert result["contact"]["time_s"] == pytest.approx(now * trajectory.frame_s)
        assert gap_m(motion, ego, other)[now] < 0.05
        assert gap_m(motion, ego, other)[: now - 1].min() > 0
        assert figure("# m/s", sentence) == round(motion.speed[now, ego])
        if side != "side":
            assert crash.closing_speed == abs(motion.speed[now, ego] - motion.speed[now, other])
        assert f" {trajectory.names[other]}, which" in sentence
        if own := re.search(r"([\d.]+) s after it began to ([a-z ]+),", sentence):
            check_manoeuvre(trajectory, ego, own[2], float(own[1]))
        if theirs := re.search(r"which began to ([a-z ]+) ([\d.]+) s", sentence):
            check_manoeuvre(trajectory, other, theirs[1], float(theirs[2]))
        if side == "rear":
            age_s = figure("entered the lane # s earlier", reason)
            assert age_s == figure("cut in # s earlier", sentence) <= 3 + trajectory.frame_s
            entry = now - round(age_s / trajectory.frame_s)
            behind = trajectory.names.index(re.search(r"(ahead of|alongside) (\w+)", reason)[2])
            room = motion.x[entry, ego] - motion.x[entry, behind] - 5
            assert (figure("# m\\)? ahead", reason) or 0) == pytest.approx(max(room, 0), abs=0.06)
            assert (figure("# s [(t]", reason) or 0) <= (figure("least is # s", reason) or 0)
        elif side == "front":
            since = now - round(
                (figure("# s earlier", reason) or now * trajectory.frame_s) / trajectory.frame_s
            )
            room = motion.x[since, other] - motion.x[since, ego] - 5
            assert figure("# m ", reason) == pytest.approx(max(room, 0), abs=0.06)
        else:
            assert figure("moved # m", reason) > 0
        if escape := trajectory.escape:
            gain = escape.motion.speed[-1, ego] - escape.motion.speed[0, ego]
            pace = "slowing" if gain <= -0.5 else "speeding" if gain >= 0.5 else "keeping"
            assert escape.manoeuvre.startswith(pace)
            moved = escape.motion.y[-1, ego] - escape.motion.y[0, ego]
            assert "in its lane" not in escape.manoeuvre or abs(moved) <= 1
            assert "left" not in escape.manoeuvre or moved < -1
            assert "right" not in escape.manoeuvre or moved > 1
    assert sides >= ({"front", "side", "rear"} if name == "meta" else {"front", "side"})


def test_the_contact_is_dated_to_the_frame_in_which_highway_env_has_the_crash():
    runner, driver, archive = setup("meta")
    cases = [
        StoredCase.of(runner.task.scenario, driver, f.concrete) for f in archive.valid.sample(12)
    ]
    real = HighwayEnvReplay(cases[0])
    for replayed in replay_cases(runner, cases):
        real.begin(replayed.case)
        crashed, step = [], real.env.road.step
        real.env.road.step = lambda s, c=crashed, step=step: (step(s), c.append(real.crashed))
        for actions, own in zip(replayed.case.actions, replayed.victim_actions(), strict=True):
            real.step(actions, own)
        del real.env.road.step
        assert replayed.trajectory().contact.frame == crashed.index(True) + 1


def test_an_escape_at_the_lowest_speed_is_not_called_slowing(tmp_path):
    typed = case(attacker(80, 0, 30), victim(100, 1, 20))
    (result,) = tether.replay(write(tmp_path / "c.jsonl", typed), script(LEFT))
    assert result["witness"]["manoeuvre"] == "keeping its speed in its lane"
    assert "entered the lane 1.4 s earlier, 0.43 s (12.9 m) ahead of A1" in result["reason"]


def test_what_the_victim_saw_is_given_in_metres_by_car():
    runner, driver, archive = setup("continuous")
    cases = [
        StoredCase.of(runner.task.scenario, driver, f.concrete) for f in archive.valid.sample(5)
    ]
    for trajectory in (
        replayed.trajectory(with_observations=True) for replayed in replay_cases(runner, cases)
    ):
        x = trajectory.motion.x[:: trajectory.frames_per_decision]
        assert (trajectory.observed.cars[:, 0] == trajectory.victim).all()
        assert (trajectory.observed.cars[:, 1] >= 0).all()
        for (decision, row), car in np.ndenumerate(trajectory.observed.cars[:, 1:]):
            presence, ahead = trajectory.observed.observations[decision, row + 1, :2]
            assert presence == (car >= 0)
            wanted = x[decision, car] - x[decision, trajectory.victim]
            assert car < 0 or ahead == pytest.approx(wanted, abs=1e-3)


def test_each_kind_is_led_by_its_smallest_case():
    runner, _, archive = setup("meta")
    scenario, failures = runner.task.scenario, archive.valid.sample(100)
    kinds = by_kind(failures, scenario)
    assert sorted(itertools.chain(*kinds)) == list(range(len(failures)))
    assert len(kinds) == len({Kind.of(one, scenario) for one in failures}) > 3
    for kind in kinds:
        actions = [failures[index].concrete.size(scenario)["actions"] for index in kind]
        assert actions[0] == min(actions)
    speeds = [round(failures[kind[0]].crash.closing_speed, 1) for kind in kinds]
    assert speeds == sorted(speeds, reverse=True)
    assert speeds[0] > speeds[-1]


def test_a_rare_failure_is_sampled_before_a_thousand_common_ones():
    common, rare = setup("meta")[2].valid.sample(2)
    reservoir = Reservoir(np.random.default_rng(0))
    for failure in [common] * 500 + [rare] + [common] * 500:
        reservoir.add(failure)
    assert [one is rare for one in reservoir.sample(3)] == [True, False, False]


@pytest.mark.extensive
def test_exploring_finds_a_rare_trigger_more_often_and_keeps_to_the_scenario():
    def swerves_when_flanked(seen):
        there, x, y = seen[:, 1:, 0] > 0, seen[:, 1:, 1] * 200, seen[:, 1:, 2] * 12
        flanks = [
            (there & (np.abs(x) < 4) & (np.abs(y - side) < 1)).any(axis=1) for side in (-4, 4)
        ]
        blocked = (there & (x > 0) & (np.abs(y) < 3)).any(axis=1) & (seen[:, 0, 3] * 80 > 21)
        return np.where(flanks[0] & flanks[1], LEFT, np.where(blocked, SLOWER, IDLE))

    task, rng = setup("meta")[0].task, np.random.default_rng(0)
    policy = load_victim(swerves_when_flanked, task.scenario.victim_spaces, batched=True).policy
    runner, explored, random = (
        EpisodeRunner(task, policy, batched=True),
        FailureArchive(rng),
        FailureArchive(rng),
    )
    explorer, team = GoExplore(runner, explored.valid, rng), attacker_policies.random_lawful(rng)
    for _ in range(12):
        played = explorer.play(256, team)
        explored.enter(played, crashes := judge(task, played), "exploration")
        explorer.learn(played, crashes)
        gaps = np.diff(played.starts.x)
        assert 30 - 1e-3 <= gaps.min() <= gaps.max() <= 50 + 1e-3
        assert not played.states.charges.any()
        played = runner.play(team, draw_starts(task.scenario, 256, rng))
        random.enter(played, judge(task, played), "random")

    def swerves(archive):
        return sum(count for look, count in archive.valid.counts.items() if look[0] == "side")

    assert swerves(explored) >= 10 * max(swerves(random), 1)
