"""Text in a GIF."""

import itertools
import math
import unicodedata
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from tether.canvas import Colour
from tether.exports.sprites import INK

_CAPTION_LINES = 3


@lru_cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=256)
def _lettering(text: str, size: int) -> Image.Image:
    """Cached, because setting type costs more than the rest of a frame."""
    mask = Image.new("L", (math.ceil(font(size).getlength(text)) + 1, 2 * size))
    ImageDraw.Draw(mask).text((0, size), text, 255, font(size), anchor="lm")
    return mask


def write(
    image: Image.Image,
    text: str,
    x: float,
    y: float,
    *,
    size: int = 14,
    colour: Colour = INK,
    centred: bool = False,
) -> None:
    mask = _lettering(text, size)
    image.paste(colour, (round(x - mask.width / 2 if centred else x), round(y) - size), mask)


def wrap(caption: str, size: int, width_px: int) -> list[str]:
    """Lines that fit the width, in the ASCII that Pillow's built-in font can draw."""
    letters = unicodedata.normalize("NFKD", " ".join(caption.split())[:1000])
    rest = "".join(map(_drawable, letters))
    room = width_px - font(size).getlength("...")
    lines: list[str] = []
    while rest and len(lines) < _CAPTION_LINES:
        widths = itertools.accumulate(map(font(size).getlength, rest))
        fits = sum(1 for _ in itertools.takewhile(lambda width: width <= room, widths))
        if fits < len(rest) and " " in rest[1 : fits + 1]:
            fits = rest.rindex(" ", 1, fits + 1)
        lines.append(rest[:fits])
        rest = rest[fits:].lstrip()
    if rest:
        lines[-1] += "..."
    return lines


def _drawable(letter: str) -> str:
    if " " <= letter <= "~":
        return letter
    return {"Mn": "", "Pd": "-", "Pi": "'", "Pf": "'"}.get(unicodedata.category(letter), "?")
