"""A film in formats that other programs read. Each writer returns the bytes of one file."""

from tether.exports.gif import gif
from tether.exports.openscenario import opendrive, openscenario

__all__ = ["gif", "opendrive", "openscenario"]
