"""The ground, painted pixel by pixel: carriageway, markings, kerbs, sidewalks and grass."""

from random import Random

import numpy as np
from numpy.typing import NDArray

from domains.simulators.streets import noise
from domains.simulators.streets.camera import Camera
from domains.simulators.streets.colours import pick, shade
from domains.simulators.streets.noise import Floats
from domains.simulators.streets.road import Road
from domains.simulators.streets.scene import LABEL

ASPHALTS = [(104, 105, 109), (90, 91, 96), (122, 120, 118), (136, 134, 130), (108, 104, 104)]
PAVINGS = [(138, 134, 128), (112, 110, 108), (150, 142, 130), (128, 112, 104), (98, 97, 98)]
GRASSES = [(88, 108, 54), (104, 112, 64), (72, 92, 50), (124, 116, 80)]
KERB_FACE, KERB_TOP = 0.16, 0.18  # Their apparent widths, in metres.

# The materials, which index the two tables below and each frame's palette.
ASPHALT, WHITE_PAINT, YELLOW_PAINT, GUTTER, KERBSTONE, PAVING, JOINT, GRASS = range(8)
LABELS = np.array([LABEL["road"]] * 3 + [LABEL["sidewalk"]] * 4 + [LABEL["terrain"]], np.uint8)
# How strongly grit and stains show on each material.
ROUGHNESS = np.array([1, 1.5, 1.5, 3, 2, 1.6, 1.6, 3.5], np.float32)


def paint_ground(rng: Random, road: Road, camera: Camera) -> tuple[Floats, NDArray[np.uint8]]:
    """The unlit colour and the class of every pixel of a camera that sees only the ground."""
    step_x, step_y, step_z = camera.rays()
    depth = camera.elevation / -step_y
    z = depth * step_z
    x = camera.x + depth * step_x - road.bend(z)
    material = _materials(rng, road, x, z)

    grit = noise.sample(rng, 0.6, x * 45, z * 25) / (1 + depth / 12)
    stains = noise.sample(rng, 1.6, x * 14, z * rng.uniform(2, 9))
    repairs = noise.sample(rng, 2.4, x * 0.6, z * 0.15).clip(1, None) - 1
    tyre_tracks = noise.sample(rng, 2, x * 24, z * 0.3)
    wear = rng.uniform(0.01, 0.05) * grit + rng.uniform(0.01, 0.05) * stains
    gain = 1 + ROUGHNESS.take(material) * wear
    gain += rng.uniform(0, 0.06) * tyre_tracks + rng.uniform(-0.25, 0.15) * repairs

    asphalt = pick(rng, ASPHALTS)
    paving = pick(rng, [*PAVINGS, asphalt, asphalt])
    fading = rng.uniform(0.7, 1)
    palette = [
        asphalt,
        shade((235, 235, 230), fading),
        shade((205, 185, 115), fading),
        shade(asphalt, rng.uniform(0.45, 0.85)),
        shade(paving, rng.uniform(1, 1.4)),
        paving,
        shade(paving, rng.uniform(0.7, 1)),
        pick(rng, GRASSES),
    ]
    colour = np.array(palette, np.float32).T.take(material, axis=1)
    return colour * gain, LABELS.take(material)


def _materials(rng: Random, road: Road, x: Floats, z: Floats) -> NDArray[np.intp]:
    material = np.full(x.shape, ASPHALT)
    beyond = road.beyond_kerb(x, z)
    material[_markings(rng, road, x, z)] = WHITE_PAINT
    if rng.random() < 0.6:
        yellow = road.place != "country" and rng.random() < 0.6
        from_line = np.abs(beyond + rng.uniform(0.4, 0.6))
        double_or_single = np.abs(from_line - 0.09 * yellow) < (0.045 if yellow else 0.07)
        material[double_or_single] = YELLOW_PAINT if yellow else WHITE_PAINT

    slab = rng.uniform(0.4, 0.9)
    joints = _dashes(x, slab, 0.08) | _dashes(z, 1.5 * slab, 0.08)
    for side in road.sides:
        outside = (beyond > -KERB_FACE) & (side.sign * x > 0)
        material[outside] = GRASS
        if side.sidewalk:
            back = np.inf if road.place == "city" else side.verge + side.sidewalk
            paved = outside & (beyond > side.verge) & (beyond < back)
            material[paved] = PAVING
            material[paved & joints] = JOINT
            material[outside & (beyond < KERB_TOP)] = KERBSTONE
            material[outside & (beyond < 0)] = GUTTER
    return material


def _markings(rng: Random, road: Road, x: Floats, z: Floats) -> NDArray[np.bool_]:
    """Lane lines, an arrow, and a stop line or a zebra crossing."""
    stop = road.junction - road.junction_half_width - 2
    on_lanes = np.abs(x) < road.half_width - 0.2
    half_line = rng.uniform(0.05, 0.08)
    painted = _dashes(
        x + road.half_width + half_line, road.lane_width, 2 * half_line / road.lane_width
    )
    painted &= _dashes(z + rng.uniform(0, 9), rng.uniform(4, 9), rng.choice([0, 0.3, 0.5, 0.7, 1]))
    painted &= np.abs(z - road.junction) > road.junction_half_width + 2
    if rng.random() < 0.25:
        aside = np.abs(x - road.lane_middle(rng.randrange(road.lanes)))
        to_tip = rng.uniform(8, 20) - z
        painted |= (aside < np.where(to_tip < 1.5, to_tip / 4, 0.08)) & (to_tip < 4)
    if rng.random() < 0.12:
        painted |= (np.abs(z - min(stop, rng.uniform(6, 40))) < 1.5) & _dashes(x, 1, 0.5)
    elif rng.random() < 0.7:
        painted |= (np.abs(z - stop) < 0.2) & _dashes(x, 0.9, rng.choice([0.6, 1]))
    return painted & on_lanes & (z < road.length)


def _dashes(position: Floats, period: float, filled: float) -> NDArray[np.bool_]:
    cycles = position / period
    return cycles - np.floor(cycles) < filled
