"""What the analysis of causes needs of a `Simulator`: traces of its episodes, and a `Prober`."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.driving.attack_task import AttackTask
from tether.driving.handling import Handling
from tether.driving.lanegraph.conflicts import Conflicts
from tether.driving.lanegraph.graph import Lane, LaneGraph
from tether.driving.lanegraph.polyline import Polyline
from tether.driving.lanegraph.recording import Recording
from tether.driving.road import Frame, RoadNetwork
from tether.driving.trajectory import CAR_LENGTH_M, CAR_WIDTH_M, Motion, Role
from tether.runtime.trees import take
from tether.stresstest.analysis.crashes import Crash
from tether.stresstest.causes.probing import Answers, Showings
from tether.stresstest.causes.traces import Impact, Trace, trace_of
from tether.stresstest.episodes.runner import EpisodeRunner, Episodes, for_episodes, padded

_Arranged = tuple[Frame[Array], Array, tuple[Array, Array]]
"""The arguments of `Simulator.arrange`."""


def traces_of(
    task: AttackTask,
    episodes: Episodes,
    crashes: Sequence[Crash | None],
    rows: Sequence[int] | None = None,
) -> list[Trace]:
    """Of the `rows`, or else of all. The numbers of a trace's bodies are the simulator's slots."""
    scenario, conflicts, traces = task.scenario, _conflicts(task.scenario.road), []
    timing, cars = scenario.timing, scenario.cars
    roles: list[Role] = ["victim" if x == scenario.victim else "background" for x in range(cars)]
    sizes_m = np.tile([CAR_LENGTH_M, CAR_WIDTH_M], (cars, 1))
    for row in range(len(crashes)) if rows is None else rows:
        crash = crashes[row]
        frames, present = episodes.length[row] * timing.frames + 1, episodes.starts.present[row]
        motion = Motion(*(np.where(present, x[:frames, row], np.nan) for x in episodes.frames[:4]))
        clock = timing.frame_s, timing.frames
        recording = Recording(
            conflicts.graph, *clock, tuple(roles), sizes_m, motion, (None,) * cars, ()
        )
        impact = Impact(crash.frame, crash.other, crash.closing_speed) if crash else None
        traces.append(trace_of(recording, conflicts, int(episodes.starts.shuffle[row]), impact))
    return traces


@functools.lru_cache(maxsize=8)
def _conflicts(road: RoadNetwork) -> Conflicts:
    ends, width = np.array([0, road.length_m]), road.lane_width_m
    lanes = [
        Lane(("start", "end"), index, Polyline(ends + 1j * index * width), width)
        for index in range(road.lanes)
    ]
    return Conflicts(LaneGraph(lanes), {})


class SimulatorProber:
    """Shows a runner's victim scenes that its simulator arranges."""

    def __init__(self, runner: EpisodeRunner, handling: Handling) -> None:
        self._runner, self.handling = runner, handling

    def answers(self, showings: Showings) -> Answers:
        width, found = self._runner.width, np.zeros((3, *showings.present.shape[:2]))
        for first in range(0, len(showings.length), width):
            rows = slice(first, first + width)
            self._answer(showings.part(rows), found[:, rows])
        return Answers(*found)

    def _answer(self, showings: Showings, found: np.ndarray) -> None:
        runner, count = self._runner, len(showings.length)
        task, width, scenario = runner.task, runner.width, runner.task.scenario
        # A built-in driver sees the scenario's own cars alone.
        cars = showings.present.shape[2] if runner.victim else scenario.cars
        slots = np.insert(np.arange(1, cars), scenario.victim, 0)
        lane = np.round(showings.target.imag / scenario.road.lane_width_m).astype(np.int32)
        position, is_wreck = showings.position, np.zeros_like(showings.present)
        frames = Frame(position.real, position.imag, showings.heading, showings.speed, is_wreck)
        scenes = frames, showings.present, (lane, showings.target_speed)
        rows = count if runner.batched else width
        victim = runner.fresh_victim(rows)
        seeds = np.array([origin.seed for origin in showings.origins], np.int32)
        for decision in range(showings.length.max()):
            scene, action = padded(take(scenes, np.s_[:, decision, slots]), width), None
            if victim:
                clock = (showings.first_decision + decision).astype(np.int32), seeds
                seen = np.array(for_episodes(task, _observe, scene, *padded(clock, width)))
                wanted = np.pad(decision < showings.length, (0, width - count))
                action = padded(victim(seen[:rows], decision == 0, wanted[:rows]), width)
                action = action.astype(float if action.dtype.kind == "f" else np.int32)
            found[..., decision] = np.asarray(for_episodes(task, _asked, scene, action))[:count].T


def _observe(task: AttackTask, scene: _Arranged, decision: Array, shuffle: Array) -> Array:
    return task.simulator.observe(task.simulator.arrange(*scene), decision, shuffle)


def _asked(task: AttackTask, scene: _Arranged, action: Array | None) -> Array:
    return jnp.array(task.simulator.asked(task.simulator.arrange(*scene), action), float)
