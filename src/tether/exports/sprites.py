"""A GIF's colours, and its cars and marks."""

import itertools
import math
from functools import lru_cache

from PIL import Image, ImageDraw

from tether.canvas import Colour
from tether.film import CAR_LENGTH_M, CAR_WIDTH_M

PX_PER_M, SPRITE_PX = 8, 48
_OVERSAMPLING = 4  # Pillow draws shapes without anti-aliasing.

PAPER: Colour = (255, 255, 255)
INK: Colour = (24, 28, 36)
VERGE: Colour = (212, 224, 204)
ROAD: Colour = (60, 64, 76)
GHOST: Colour = (96, 232, 160)
CONTACT: Colour = (255, 48, 72)
ROLES: dict[str, Colour] = {
    "victim": (72, 164, 255),
    "attacker": (255, 168, 48),
    "background": (164, 168, 180),
}


def half(length: float) -> tuple[float, float]:
    return -length / 2, length / 2


def stamp(
    image: Image.Image, x: float, y: float, heading: float, colour: Colour, style: str
) -> None:
    """Draw a shape centred on (x, y), to a fraction of a pixel."""
    if not (-SPRITE_PX < x < image.width + SPRITE_PX):
        return
    column, fine_x = divmod(round(x * _OVERSAMPLING), _OVERSAMPLING)
    row, fine_y = divmod(round(y * _OVERSAMPLING), _OVERSAMPLING)
    sprite = _sprite(colour, style, round(math.degrees(heading) * 2) / 2, fine_x, fine_y)
    image.paste(sprite, (column - SPRITE_PX // 2, row - SPRITE_PX // 2), sprite)


@lru_cache(maxsize=512)
def _sprite(colour: Colour, style: str, degrees: float, fine_x: int, fine_y: int) -> Image.Image:
    size, metre = SPRITE_PX * _OVERSAMPLING, PX_PER_M * _OVERSAMPLING
    sprite = Image.new("RGBA", (size, size), (*colour, 0))
    draw = ImageDraw.Draw(sprite)

    def points(*metres: tuple[float, float]) -> list[tuple[float, float]]:
        return [(size / 2 + x * metre, size / 2 + y * metre) for x, y in metres]

    body = points(*zip(half(CAR_LENGTH_M), half(CAR_WIDTH_M), strict=True))
    if style == "burst":
        rays = [(1.5 if ray % 2 else 0.7, ray * math.pi / 8) for ray in range(16)]
        draw.polygon(points(*((r * math.cos(a), r * math.sin(a)) for r, a in rays)), colour)
    elif style == "outline":
        draw.rounded_rectangle(body, metre // 2, outline=colour, width=2 * _OVERSAMPLING)
    elif style == "faded":
        draw.rounded_rectangle(body, metre // 2, (*colour, 110))
    else:
        draw.rounded_rectangle(body, metre // 2, colour)
        windscreen = points((0.6, -0.65), (1.25, -0.8), (1.4, 0), (1.25, 0.8), (0.6, 0.65))
        draw.polygon(windscreen, _mix(colour, INK, 0.7))
    # Pillow turns anticlockwise, and a positive heading points down the page.
    return sprite.rotate(-degrees, translate=(fine_x, fine_y)).reduce(_OVERSAMPLING)


def _mix(first: Colour, second: Colour, part: float) -> Colour:
    red, green, blue = (round(a + part * (b - a)) for a, b in zip(first, second, strict=True))
    return red, green, blue


def palette() -> Image.Image:
    """Every colour, and the blends that arise along the edges between them."""
    shapes = [*ROLES.values(), GHOST, CONTACT]
    pairs = [(PAPER, INK, 16), (PAPER, ROAD, 8), (GHOST, ROLES["victim"], 4)]
    pairs += [(shape, ground, 8) for shape in shapes for ground in (ROAD, PAPER, INK)]
    pairs += [(shape, other, 4) for shape in shapes for other in (VERGE, CONTACT)]
    colours = dict.fromkeys(
        _mix(a, b, i / steps) for a, b, steps in pairs for i in range(steps + 1)
    )
    palette = Image.new("P", (1, 1))
    palette.putpalette(list(itertools.chain.from_iterable(colours)))
    return palette
