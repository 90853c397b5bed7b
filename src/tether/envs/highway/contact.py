"""Contact between cars: highway-env's separating-axis test, and the push that follows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.envs.highway.cars import LENGTH, NOBODY, WIDTH, Cars


class Body(NamedTuple):
    x: Array
    y: Array
    cos: Array
    sin: Array
    speed: Array


class Contact(NamedTuple):
    overlap: Array
    """The bodies intersect now."""
    imminent: Array
    """They intersect now or within a frame, at their present velocities."""
    push_x: Array
    """With `push_y`, the shortest move of the first car that parts them."""
    push_y: Array


def bodies(cars: Cars) -> Body:
    return Body(cars.x, cars.y, jnp.cos(cars.heading), jnp.sin(cars.heading), cars.speed)


def find_contact(a: Body, b: Body, frame_s: float) -> Contact:
    """Test an ordered pair. The order matters: the distance gate uses only the first's speed."""
    dx, dy = a.x - b.x, a.y - b.y
    near = jnp.sqrt(dx**2 + dy**2) <= math.hypot(LENGTH, WIDTH) + a.speed * frame_s
    sweep_x = (a.speed * a.cos - b.speed * b.cos) * frame_s
    sweep_y = (a.speed * a.sin - b.speed * b.sin) * frame_s
    aligned = jnp.abs(a.cos * b.cos + a.sin * b.sin)
    crossed = jnp.abs(a.cos * b.sin - a.sin * b.cos)
    along = LENGTH / 2 * aligned + WIDTH / 2 * crossed
    across = LENGTH / 2 * crossed + WIDTH / 2 * aligned

    overlap = imminent = near
    least, push_x, push_y = jnp.full_like(dx, jnp.inf), jnp.zeros_like(dx), jnp.zeros_like(dx)
    length, width = jnp.full_like(dx, LENGTH / 2), jnp.full_like(dx, WIDTH / 2)
    for own, widths in (
        (a, ((length, along), (width, across))),
        (b, ((along, length), (across, width))),
    ):
        # Opposite axes both count: their gaps differ when one shadow contains the other.
        axes = (-own.cos, -own.sin), (-own.sin, own.cos), (own.cos, own.sin), (own.sin, -own.cos)
        for (nx, ny), (half_a, half_b) in zip(axes, widths * 2, strict=True):
            # A push leaves two cars exactly touching, so rounding decides the next test. Shadows
            # in road coordinates round as highway-env's do; relative ones would not.
            centre_a, centre_b = nx * a.x + ny * a.y, nx * b.x + ny * b.y
            low, high = centre_a - half_a, centre_a + half_a
            low_b, high_b = centre_b - half_b, centre_b + half_b
            overlap &= (low_b <= high) & (low <= high_b)
            sweep = nx * sweep_x + ny * sweep_y
            low, high = low + jnp.minimum(sweep, 0), high + jnp.maximum(sweep, 0)
            gap = jnp.where(low < low_b, low_b - high, low - high_b)
            imminent &= gap <= 0
            shorter = jnp.abs(gap) < least
            least = jnp.where(shorter, jnp.abs(gap), least)
            away = jnp.where(nx * dx + ny * dy > 0, least, -least)
            push_x = jnp.where(shorter, away * nx, push_x)
            push_y = jnp.where(shorter, away * ny, push_y)
    return Contact(overlap, imminent, push_x, push_y)


def collide(cars: Cars, frame_s: float) -> tuple[Cars, Array]:
    """Resolve every pair. Also returns which pairs are in contact, as a symmetric matrix."""
    count = len(cars.x)
    if count == 1:
        return cars, jnp.zeros((1, 1), bool)
    first, second = np.triu_indices(count, 1)
    body = bodies(cars)
    contact = find_contact(
        jax.tree.map(lambda values: values[first], body),
        jax.tree.map(lambda values: values[second], body),
        frame_s,
    )
    pair = np.zeros((count, count), int)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    index = jnp.arange(count, dtype=jnp.int32)
    others = index[:, None] != index
    touching = contact.imminent[pair] & others
    # highway-env goes through the pairs in order, and each overwrites the push of the one before.
    partner = jnp.where(touching, index, NOBODY).max(axis=1)
    pushed = partner != NOBODY
    share = jnp.where(index == partner[:, None], jnp.where(index[:, None] < index, 0.5, -0.5), 0.0)
    cars = cars._replace(
        crashed=cars.crashed | (contact.overlap[pair] & others).any(axis=1),
        pushed=cars.pushed | pushed,
        push_x=jnp.where(pushed, (share * contact.push_x[pair]).sum(axis=1), cars.push_x),
        push_y=jnp.where(pushed, (share * contact.push_y[pair]).sum(axis=1), cars.push_y),
        partner=jnp.where(pushed, partner, cars.partner),
    )
    return cars, touching
