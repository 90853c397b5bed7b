"""A film as an animated GIF: from above, in real time, with the traffic driving to the right.

With a witness, the real episode stops at the contact. The two cars stay there, faded, while the
ghost and the traffic drive on as they would have.
"""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from tether.canvas import Colour
from tether.exports.lettering import font, wrap, write
from tether.exports.sprites import (
    CONTACT,
    GHOST,
    PAPER,
    PX_PER_M,
    ROAD,
    ROLES,
    SPRITE_PX,
    VERGE,
    half,
    palette,
    stamp,
)
from tether.film import CAR_LENGTH_M, CAR_WIDTH_M, LANE_M, Film, Motion

WIDTH_PX = 960
STEP_MS = 50  # GIF delays are whole hundredths of a second.
PAUSE_MS = 2000

_DASH_M, _DASH_PERIOD_M = 3, 12
_VERGE_M, _WIDEST_VERGE_M = 2, 14
_MARGIN_PX, _LINE_PX, _BAR_PX = 16, 22, 34


class _Cars(NamedTuple):
    """Arrays [cars] at one instant."""

    x: np.ndarray
    y: np.ndarray
    heading: np.ndarray
    speed: np.ndarray


def gif(film: Film, caption: str) -> bytes:
    """A looping animation that follows the victim, under `caption`."""
    painter = _Painter(film, caption)
    steps = math.ceil(round(painter.end_s * 1000 / STEP_MS, 6))
    times = [min(step * STEP_MS / 1000, painter.end_s) for step in range(steps + 1)]
    # One palette for all frames, so that colours cannot flicker.
    colours = palette()
    frames = (painter.frame(t).quantize(palette=colours, dither=Image.Dither.NONE) for t in times)
    file = io.BytesIO()
    next(frames).save(
        file,
        "GIF",
        save_all=True,
        append_images=frames,
        duration=[STEP_MS] * steps + [PAUSE_MS],
        loop=0,
        optimize=False,
    )
    return file.getvalue()


class _Painter:
    """Holds what all frames share: the timeline, the layout and the parts that never move."""

    def __init__(self, film: Film, caption: str) -> None:
        self.film = film
        last = len(film.motion.x) - 1
        if film.escape and film.contact:
            last = min(last, film.contact.frame)
        self.last_real_frame = last
        if film.escape:
            last = max(last, film.escape.frame + len(film.escape.motion.x) - 1)
        self.end_s = last * film.frame_s

        y = film.motion.y[:, film.victim]
        left, right = -LANE_M / 2, (film.lanes - 0.5) * LANE_M
        self.top_m = left - _verge_m(left - y.min())
        self.bottom_m = right + _verge_m(y.max() - right)
        self.scene_size = WIDTH_PX, round((self.bottom_m - self.top_m) * PX_PER_M)

        lines = wrap(caption, 16, WIDTH_PX - 2 * _MARGIN_PX)
        self.scene_top = len(lines) * _LINE_PX + (_MARGIN_PX if lines else 0) + _BAR_PX
        height = self.scene_top + self.scene_size[1] + _BAR_PX
        self.page = Image.new("RGB", (WIDTH_PX, height), PAPER)
        for row, line in enumerate(lines):
            write(self.page, line, _MARGIN_PX, _MARGIN_PX + 7 + row * _LINE_PX, size=16)
        self._draw_legend(height - _BAR_PX // 2)

    def frame(self, time_s: float) -> Image.Image:
        film = self.film
        now = round(time_s / film.frame_s, 6)
        real = _at(film.motion, min(now, self.last_real_frame))
        witness = None
        if film.escape and now >= film.escape.frame:
            witness = _at(film.escape.motion, now - film.escape.frame)
        page = self.page.copy()
        page.paste(self._scene(now, real, witness), (0, self.scene_top))
        self._draw_status(page, now, real, witness)
        return page

    def _scene(self, now: float, real: _Cars, witness: _Cars | None) -> Image.Image:
        film, victim = self.film, self.film.victim
        left_m, top_m = self._corner(now, real, witness)
        scene = self._road(left_m, top_m)

        def pixel(x: float, y: float) -> tuple[float, float]:
            return (x - left_m) * PX_PER_M, (y - top_m) * PX_PER_M

        def draw(cars: _Cars, car: int, colour: Colour, style: str) -> None:
            x, y = pixel(cars.x[car], cars.y[car])
            stamp(scene, x, y, cars.heading[car], colour, style)
            if style == "solid":
                write(scene, film.names[car], x - 4, y, size=11, centred=True)

        others = [car for car in range(len(film.roles)) if car != victim]
        if witness and now > self.last_real_frame:
            for car in [film.contact.other, victim] if film.contact else [victim]:
                draw(real, car, ROLES[film.roles[car]], "faded")
            for car in others:
                draw(witness, car, ROLES[film.roles[car]], "solid")
        else:
            for car in [*others, victim]:
                draw(real, car, ROLES[film.roles[car]], "solid")
        if film.contact and now >= film.contact.frame:
            then, other = _at(film.motion, film.contact.frame), film.contact.other
            ahead = np.clip((then.x[other] - then.x[victim]) / 2, *half(CAR_LENGTH_M))
            aside = np.clip((then.y[other] - then.y[victim]) / 2, *half(CAR_WIDTH_M))
            spot = pixel(real.x[victim] + ahead, real.y[victim] + aside)
            stamp(scene, *spot, 0.0, CONTACT, "burst")
        if witness:
            draw(witness, victim, GHOST, "outline")
        return scene

    def _corner(self, now: float, real: _Cars, witness: _Cars | None) -> tuple[float, float]:
        """The point of the road that is at the scene's top left."""
        victim, half_m = self.film.victim, WIDTH_PX / PX_PER_M / 2
        x, y = float(real.x[victim]), float(real.y[victim])
        if witness and now > self.last_real_frame:
            # Ease to halfway between the wreck and the ghost. If both cannot fit, keep the ghost.
            lead_m = float(witness.x[victim]) - x
            ease = min(1.0, (now - self.last_real_frame) * self.film.frame_s / 0.5)
            x += ease * max(0.0, lead_m / 2, lead_m - half_m + 2 * CAR_LENGTH_M)
        in_view = min(max(y, self.top_m + _VERGE_M), self.bottom_m - _VERGE_M)
        return x - half_m, self.top_m + y - in_view

    def _road(self, left_m: float, top_m: float) -> Image.Image:
        scene = Image.new("RGB", self.scene_size, VERGE)
        top = round((-LANE_M / 2 - top_m) * PX_PER_M)
        rows = [top + round(lane * LANE_M * PX_PER_M) for lane in range(self.film.lanes + 1)]
        scene.paste(ROAD, (0, rows[0] - 4, WIDTH_PX, rows[-1] + 4))
        # Each pixel is as bright as the share of it that is painted, so that dashes glide.
        periods, rest = np.divmod(left_m + np.arange(WIDTH_PX + 1) / PX_PER_M, _DASH_PERIOD_M)
        share = np.diff(periods * _DASH_M + np.minimum(rest, _DASH_M)) * PX_PER_M
        dashes = Image.fromarray(np.tile((share * 200).round().astype(np.uint8), (2, 1)))
        for row in rows:
            edge = row in (rows[0], rows[-1])
            scene.paste(PAPER, (0, row - 1, WIDTH_PX, row + 1), None if edge else dashes)
        return scene

    def _draw_status(
        self, page: Image.Image, now: float, real: _Cars, witness: _Cars | None
    ) -> None:
        film, row = self.film, self.scene_top - _BAR_PX // 2
        write(page, f"{now * film.frame_s:.1f} s", _MARGIN_PX, row)
        write(page, f"Ego: {real.speed[film.victim]:.1f} m/s", 90, row)
        if film.choices:
            frame = min(now, film.contact.frame - 1 if film.contact else self.last_real_frame)
            decision = min(int(frame) // film.frames_per_decision, len(film.choices) - 1)
            if choice := film.choices[decision][film.victim]:
                write(page, f"Choice: {choice}", 230, row)
        if film.contact and now >= film.contact.frame:
            text = f"Contact at {film.contact.frame * film.frame_s:.1f} s: {film.contact.side}"
            write(page, text, 430, row, colour=CONTACT)
        if witness:
            write(page, f"Witness: {witness.speed[film.victim]:.1f} m/s", 640, row)

    def _draw_legend(self, row: int) -> None:
        film = self.film
        keys: list[tuple[str, Colour, str]] = [
            (role, ROLES[role], "solid") for role in ROLES if role in film.roles
        ]
        if film.contact:
            keys.append(("contact", CONTACT, "burst"))
        if film.escape:
            keys.append((f"witness: the victim {film.escape.manoeuvre}", GHOST, "outline"))
        x = _MARGIN_PX
        for label, colour, style in keys:
            width = 24 if style == "burst" else SPRITE_PX
            if style == "outline":  # Its colour is made for asphalt.
                self.page.paste(ROAD, (x, row - 12, x + width, row + 12))
            stamp(self.page, x + width / 2, row, 0.0, colour, style)
            write(self.page, label, x + width + 6, row)
            x += width + round(font(14).getlength(label)) + 26


def _at(motion: Motion, frame: float) -> _Cars:
    last = len(motion.x) - 1
    before = min(int(frame), last)
    after, part = min(before + 1, last), frame - before
    arrays = motion.x, motion.y, motion.heading, motion.speed
    return _Cars(*(a[before].astype(float) + part * (a[after] - a[before]) for a in arrays))


def _verge_m(off_road_m: float) -> int:
    """Wide enough for a victim that strays this far. Past the widest, the view pans."""
    return min(max(math.ceil(off_road_m) + _VERGE_M, _VERGE_M), _WIDEST_VERGE_M)
