"""Made-up stress tests for the report: simple trajectories, and summaries to match."""

import itertools
import math

import numpy as np

from tether.driving.surroundings import Surroundings
from tether.driving.trajectory import Contact, Escape, Motion, Trajectory, VictimObservations

MANOEUVRES = ("none", "braked", "sped up", "changed lane")
RATES = ("crash_rate", "clean_crash_rate", "fault_rate", "valid_failure_rate")
FEATURES = ("presence", "x", "y", "vx", "vy")


def trajectory(
    *, hz=5, seconds=8, lanes=3, background=0, witness=True, observed=True, sideways=False
):
    """The victim, at 25 m/s, meets car 2, at 20 m/s, after `seconds`.

    Car 2 is straight ahead, or with `sideways` the victim drifts into it over the last 2 s. Car 0
    follows 20 m back and is never seen. The witness drops to 15 m/s from 2 s before the contact.
    """
    t = np.arange((seconds + 2) * hz + 1)[:, None] / hz
    rng = np.random.default_rng(background)
    lead = 5 * seconds + (1 if sideways else 5)
    start = 100 + np.array([-20, 0, lead, *rng.uniform(-400, 400, background)])
    speed = np.array([25, 25, 20, *rng.uniform(20, 30, background)]) + 0 * t
    lane = np.array([0, lanes // 2, lanes // 2, *rng.integers(lanes, size=background)])
    x, y, heading = start + speed * t, 4.0 * lane + 0 * t, 0 * speed
    x[:, 3:] += np.sin(t + start[3:])
    y[:, 3:] += 0.5 * np.sin(t + start[3:])
    contact, turn = seconds * hz, (seconds - 2) * hz
    if sideways:
        y[:, 2] += 4
    escape = Motion(*(values[turn:].copy() for values in (x, y, heading, speed)))
    escape.speed[1:, 1] = 15
    escape.x[:, 1] = x[turn, 1] + 15 * (t[turn:, 0] - t[turn, 0])
    if sideways:
        y[turn:, 1] += t[turn:, 0] - t[turn, 0]
        heading[turn:, 1] = 0.04

    last = "LANE_RIGHT" if sideways else "FASTER"
    choices = [("IDLE", "IDLE", "SLOWER")] * (seconds - 2) + [("IDLE", last, "IDLE")] * 3
    observations = np.zeros((seconds + 1, 5, 5))
    observations[:, :2, 0] = 1
    observations[:, :2, 1] = 200
    observations[:, 1, 1] = (x[::hz, 2] - x[::hz, 1])[: seconds + 1]
    cars = np.tile([1, 2, -1, -1, -1], (seconds + 1, 1))
    return Trajectory(
        lanes=lanes,
        lane_width_m=4.0,
        frame_s=1 / hz,
        frames_per_decision=hz,
        roles=("attacker", "victim", "attacker", *["background"] * background),
        motion=Motion(*(values[: contact + 3] for values in (x, y, heading, speed))),
        choices=tuple(row + ("",) * background for row in choices),
        contact=Contact(contact, 2, "side" if sideways else "front"),
        escape=Escape(turn, "slowing fully in its lane", escape) if witness else None,
        observed=VictimObservations(FEATURES, observations, cars, {"x": (-200, 200)}, True)
        if observed
        else None,
    )


def wilson(rate, count=1000):
    z = 1.96
    centre = rate + z**2 / (2 * count)
    half = z * math.sqrt(rate * (1 - rate) / count + z**2 / (4 * count**2))
    return [max(0, round((centre + sign * half) / (1 + z**2 / count), 6)) for sign in (-1, 1)]


def rates(*values):
    named = dict(zip(RATES, values, strict=True))
    return named | {"intervals": {name: wilson(rate) for name, rate in named.items()}}


def finding(line, **changes):
    kinds = list(itertools.product(MANOEUVRES, MANOEUVRES, ("front", "side")))
    victim, other, contact = kinds[(line - 1) % len(kinds)]
    return {
        "kind": f"{contact}/{victim}/{other}/1",
        "contact": contact,
        "victim_manoeuvre": victim,
        "other_manoeuvre": other,
        "attackers": 1,
        "description": f"The victim meets a slower car, in way number {line}.",
        "reason": f"The car behind is at fault, by rule number {line}.",
        "cases": 7,
        "line": line,
        "closing_speed": 5.0,
        "found_by": "training",
        "size": {"attackers": 1, "actions": 2},
        "size_found": {"attackers": 4, "actions": 31},
        "confirmed": True,
        "command": f"tether replay runs/first/cases.jsonl --line {line}",
    } | changes


def car(role, x, y, speed, heading=0.0):
    return {"role": role, "x": x, "y": y, "heading": heading, "speed": speed}


def cause(number, low=7.0, high=None, line=1, **changes):
    """The victim of `trajectory` does not slow for a car that is `low` to `high` m/s slower."""
    cars = [car("victim", 250, 4, 25), car("other", 265, 4, 20), car("third", 230, 0, 25)]
    slower = {"feature": "slower_m_s", "low": low, "high": high}
    ahead = {"feature": "ahead_m", "low": None, "high": 40.0}
    return {
        "id": f"C{number}",
        "description": f"The victim does not slow for a car that is {low:g} m/s slower.",
        "mistakes": ["drives on"],
        "rule": [
            slower | {"text": "that car is much slower"},
            ahead | {"text": "that car is near"},
            {"feature": "cars", "low": 1, "high": None, "text": "the victim sees a car"},
        ],
        "repair": "In 9 of 10 of these mistakes, the victim does right if that car is faster.",
        "failures": 30,
        "share": 0.3,
        "team_share": 0.75,
        "closing_speed": 9.0,
        "worst_closing_speed": 12.5,
        "precision": 0.95,
        "precision_interval": wilson(0.95, 200),
        "tested": 200,
        "outside_rate": 0.04,
        "boundary": {
            "x": slower | {"label": "closing speed", "unit": "m/s"},
            "y": ahead | {"label": "distance ahead", "unit": "m"},
            "points": [
                [x, y, low <= x and y <= 40] for x in range(0, 21, 2) for y in range(10, 61, 10)
            ],
        },
        "examples": [{"slower_m_s": low + n / 4, "ahead_m": 20.0, "cars": 2.0} for n in range(4)],
        "kinds": [finding(line)["kind"]],
        "smallest": finding(line),
        "mistake": {
            "decision": 6,
            "time_s": 6.0,
            "action": "speeds up",
            "safe": ["slows", "changes lane to the right"],
            "cars": cars,
            "nearest": {
                "change": "that car is 8 m further ahead",
                "action": "slows",
                "cars": [cars[0], cars[1] | {"x": 273}, cars[2], car("third", 400, 8, 25)],
            },
        },
    } | changes


def analysis(*causes, failures=40, reason=None):
    """The keys of a summary that hold its causes. `failures` are unexplained."""
    total = failures + sum(each["failures"] for each in causes)
    share, team_share = failures / (total or 1), 0.25 if failures else None
    rest = {"failures": failures, "share": share, "team_share": team_share, "reason": reason}
    return {"causes": list(causes), "unexplained": rest}


def surroundings(decisions, **values):
    """Of a victim at 25 m/s that meets nothing but `values`."""
    names = Surroundings._fields
    usual = dict.fromkeys(names, np.nan) | dict.fromkeys(names[names.index("cars_nearby") :], 0)
    return np.tile([*(usual | {"seconds": 1, "own_speed": 25} | values).values()], (decisions, 1))


def cost(mean, limit):
    return {
        "limit": limit,
        "kind": "episode",
        "scope": "agent",
        "mean": mean,
        "interval": [0.8 * mean, 1.2 * mean],
        "share_over_limit": None if limit is None else 0.01,
    }


def sweep(rate_by_value, name="aggression"):
    levels = [
        {
            "value": value,
            "limits": {"cut_in": 0.05 * value, "tailgating": value},
            "valid_failure_rate": rate,
            "interval": wilson(rate),
            "valid_failures": round(9000 * rate),
            "failure_kinds": round(40 * rate),
            "limits_met": True,
            "path": f"runs/first/{name}-{value}",
        }
        for value, rate in rate_by_value.items()
    ]
    return {"name": name, "levels": levels}


def metrics(rows):
    return [
        {
            "steps": 1_000_000 * (row + 1) // rows,
            "return": 2 * row / rows,
            "task/crash_rate": 0.2 + 0.4 * row / rows,
            "task/fault_rate": 0.4 * row / rows,
            "task/clean_crash_rate": 0.3 * row / rows,
            "cost/contact": 0.1 * (1 - row / rows),
            "cost/tailgating": 0.6,
            "valid_failures": 5200 * row // rows,
        }
        for row in range(rows)
    ]


def run(kinds=3, too_late=1, **changes):
    """The arguments of `render_report`, by name. `changes` are laid over the summary."""
    found = [finding(line) for line in range(1, kinds + 1)]
    late = [finding(kinds + 1 + index) for index in range(too_late)]
    summary = {
        "victim": "../../models/dqn.zip",
        "victim_fingerprint": "5e" * 32,
        "date": "2031-04-05T06:07:08+00:00",
        "conditions": "a straight road of 3 lanes",
        "goal": "fault",
        "episodes": 1000,
        **rates(0.61, 0.33, 0.45, 0.42),
        "costs": {"contact": cost(0.01, 0.02), "tailgating": cost(0.6, 1)},
        "limits_met": True,
        "baselines": {
            "steady": rates(0.2, 0.2, 0.2, 0.18),
            "random": rates(0.12, 0.05, 0.07, 0.06),
            "traffic": rates(0.01, 0.01, 0.004, 0.003),
        },
        "cases": 200,
        "unrepeatable_cases": 0,
        "train_steps": 1_000_000,
        "train_seconds": 95.0,
        "compile_seconds": 21.0,
        "valid_failures": 5200,
        "failure_kinds": kinds,
        "too_late_failures": 300 if too_late else 0,
        "funnel": {
            "episodes": 40000,
            "crashes": 14000,
            "lawful": 9000,
            "at_fault": 5500,
            "valid": 5200,
        },
        "explore_steps": 250_000,
        "first_valid_failure_step": 8192,
        "shrunk_cases": 200,
        "interrupted": False,
        "kinds": found,
        "too_late": late,
        "sweep": None,
    } | changes
    scenario = {
        "duration_s": 20,
        "starts": {"behind": 2, "ahead": 2, "gap_m": [30, 50]},
    }
    options = {"victim": summary["victim"], "scenario": scenario, "episodes": 1000}
    return {
        "summary": summary,
        "settings": {"algorithm": "macpo", "seed": 7, "steps": 1_000_000, "task_options": options},
        "metrics": metrics(100),
        "trajectories": {
            each["line"]: trajectory(sideways=each["contact"] == "side", witness=each in found)
            for each in found + late
        },
        "versions": {"tether": "0.1.0", "jax": "0.10.2"},
    }


def quiet_run(**changes):
    """A run that found nothing."""
    nothing = {
        **rates(0, 0, 0, 0),
        "baselines": {name: rates(0, 0, 0, 0) for name in ("steady", "random", "traffic")},
        "valid_failures": 0,
        "funnel": {"episodes": 40000, "crashes": 120, "lawful": 4, "at_fault": 0, "valid": 0},
        "first_valid_failure_step": None,
        "shrunk_cases": 0,
        "cases": 0,
    }
    quiet = run(**{"kinds": 0, "too_late": 0} | nothing | changes)
    return quiet | {"metrics": [row | {"valid_failures": 0} for row in quiet["metrics"]]}
