"""Pack a film as the small JSON that assets/reel.js unpacks."""

from typing import Any

import numpy as np

from tether.film import Motion, Sight, gap_m
from tether.report.scene import Scene
from tether.report.words import clip

_VISIBLE_M = 100
_MOST_BACKGROUND_CARS = 24
_MOST_OBSERVED_VALUES = 4000
_UNITS = {"x": "m", "y": "m", "long_off": "m", "lat_off": "m", "vx": "m/s", "vy": "m/s"}
_UNITS |= {"heading": "rad", "ang_off": "rad"}


def pack(scene: Scene) -> dict[str, Any]:
    film, escape = scene.film, scene.film.escape
    cars = scene.nearest(_VISIBLE_M, _MOST_BACKGROUND_CARS)
    return {
        "lanes": int(film.lanes),
        "frameSeconds": float(film.frame_s),
        "framesPerDecision": int(film.frames_per_decision),
        "last": int(scene.last),
        "end": int(scene.end),
        "decisions": int(scene.decisions),
        "crashed": film.contact is not None,
        "cars": [_car(scene, car) for car in cars],
        "real": _motion(scene, film.motion, cars, scene.last + 1),
        "escape": escape
        and {
            "frame": int(escape.frame),
            "manoeuvre": clip(escape.manoeuvre, 200),
            **_motion(scene, escape.motion, cars, None),
        },
        "sight": film.sight and _sight(film.sight, scene.decisions, film.names),
    }


def _car(scene: Scene, car: int) -> dict[str, Any]:
    decisions = range(scene.decisions)
    described: dict[str, Any] = {"label": scene.film.names[car], "style": scene.style(car)}
    if scene.film.sight and car != scene.film.victim:
        described["seen"] = "".join("0" if scene.saw(d, car) is False else "1" for d in decisions)
    if car in (scene.film.victim, scene.other):
        described["choices"] = [clip(scene.choice(d, car), 80) for d in decisions]
    return described


def _motion(scene: Scene, motion: Motion, cars: list[int], frames: int | None) -> dict[str, Any]:
    tracks = []
    for car in cars:
        fields = ["x", "y", "heading"] + ["speed"] * (car in (scene.film.victim, scene.other))
        tracks.append({name: _steps(getattr(motion, name)[:frames, car]) for name in fields})
    gap = np.zeros(0) if scene.other is None else gap_m(motion, scene.film.victim, scene.other)
    return {"tracks": tracks, "gap": _steps(gap[:frames])}


def _steps(values: np.ndarray) -> list[int]:
    """Differences in hundredths, without the zeros at the end."""
    hundredths = np.rint(100 * _tame(values)).astype(int)
    return [int(step) for step in np.trim_zeros(np.diff(hundredths, prepend=0), "b")]


def _sight(sight: Sight, decisions: int, names: tuple[str, ...]) -> dict[str, Any]:
    """The observations, or as many of the last ones as there is room for."""
    observations = sight.observations[:decisions]
    room = _MOST_OBSERVED_VALUES // max(1, int(np.prod(observations.shape[1:])))
    first = max(0, len(observations) - room)
    return {
        "features": [
            {"name": clip(x, 40), "unit": _UNITS.get(x), "range": sight.clipped_to.get(x)}
            for x in sight.features
        ],
        "relative": sight.relative,
        "first": first,
        "names": names,
        "cars": sight.cars[first : len(observations)].tolist(),
        "hundredths": np.rint(100 * _tame(observations[first:])).astype(int).tolist(),
    }


def _tame(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(values.astype(float)).clip(-1e9, 1e9))
