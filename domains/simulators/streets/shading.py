"""Turns a scene into light at the lens, and into classes."""

from dataclasses import replace
from random import Random

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from domains.simulators.streets import noise
from domains.simulators.streets.atmosphere import Atmosphere
from domains.simulators.streets.camera import Camera
from domains.simulators.streets.colours import planes
from domains.simulators.streets.ground import paint_ground
from domains.simulators.streets.noise import Floats
from domains.simulators.streets.raster import FACE_BITS, Raster, cross, depth_of
from domains.simulators.streets.road import Road
from domains.simulators.streets.scene import LABEL, Faces
from domains.simulators.streets.textures import atlas

SAMPLES = 2  # Along each side of a pixel, for the faces. The sky and the ground take one.
SHADOW_REACH = 60  # Metres.
HEADLIGHTS = (1.0, 0.92, 0.75)


def shoot(
    rng: Random, road: Road, faces: Faces, camera: Camera, air: Atmosphere
) -> tuple[Floats, NDArray[np.uint8]]:
    """A 3×H×W image, in which 255 is white at normal exposure, and its mask."""
    ground, ground_labels = _ground(rng, road, faces, camera.below_horizon(), air)
    image = np.concatenate([air.sky(rng, camera), ground], axis=1)
    sky_labels = np.full((camera.horizon, camera.width), LABEL["sky"], np.uint8)
    mask = np.concatenate([sky_labels, ground_labels])

    raster = Raster(faces, camera.magnified(SAMPLES))
    colour, opacity = _faces(rng, raster, air)
    key = raster.outlined.reshape(raster.camera.height, -1)[::SAMPLES, ::SAMPLES]
    mask[key > 0] = raster.faces.label.take(key[key > 0] & FACE_BITS)
    return image * (1 - opacity) + colour * opacity, mask


def _ground(
    rng: Random, road: Road, faces: Faces, camera: Camera, air: Atmosphere
) -> tuple[Floats, NDArray[np.uint8]]:
    colour, labels = paint_ground(rng, road, camera)
    step_x, step_y, _ = camera.rays()
    depth = camera.elevation / -step_y
    light = planes(air.ambient)
    if any(air.sunlight):
        light = light + planes(air.sunlight) * air.sun[1] ** 0.5 * _sunlit(faces, camera, air)
    if air.light == "night":
        beam = np.exp(-depth / 14 - 8 * (step_x - camera.yaw) ** 2)
        light = light + planes(HEADLIGHTS) * 1.5 * beam
    colour *= light
    if air.weather == "rain":
        # A wet road is darker, and mirrors the sky in streaks at a glancing angle.
        streaks = 1 + 0.4 * noise.sample(rng, 2, step_x * 200, depth * 1.5)
        sheen = 0.25 * np.exp(5 * step_y) * streaks * (labels != LABEL["terrain"])
        colour = 0.7 * colour + planes(air.horizon) * sheen
    return air.veil(colour, np.minimum(depth, 200)), labels


def _sunlit(faces: Faces, camera: Camera, air: Atmosphere) -> Floats:
    """1 in the sun and 0 in shadow: the faces, pressed flat along the sun's rays and drawn."""
    _, y, z = faces.corners
    casters = faces.take(np.flatnonzero((z[0] < SHADOW_REACH) & (y[2] > 0.1)))
    flat = casters.corners - casters.corners[1] * (air.sun / air.sun[1]).reshape(3, 1, 1)
    lit = Raster(replace(casters, corners=flat), camera).seen == 0
    sharp = Image.fromarray(lit.reshape(camera.height, camera.width) * np.uint8(255))
    return np.asarray(sharp.filter(ImageFilter.BoxBlur(0.7)), np.float32) / 255


def _faces(rng: Random, raster: Raster, air: Atmosphere) -> tuple[Floats, Floats]:
    """The colour of the faces in each pixel, and the share of the pixel that they cover."""
    fine = raster.camera
    pixel = np.flatnonzero(raster.seen)
    key = raster.seen.take(pixel)
    face = key & FACE_BITS
    texel = atlas().colour.take(raster.texels(pixel, key)).view(np.uint8).reshape(-1, 4)
    light, reflection = _face_light(rng, raster.faces, fine, air)
    glow = texel[:, 3] * np.float32(air.glow / 255)

    # Red, green, blue, depth and 1 for each sample, summed over each pixel.
    samples = np.zeros(fine.height * fine.width, np.float32)

    def summed(values: Floats | float) -> Floats:
        samples[pixel] = values
        grid = samples.reshape(fine.height, fine.width)
        rows = sum((grid[row::SAMPLES] for row in range(1, SAMPLES)), grid[::SAMPLES])
        return sum((rows[:, at::SAMPLES] for at in range(1, SAMPLES)), rows[:, ::SAMPLES])

    count = summed(1)
    share = 1 / np.maximum(count, 1)
    colour = np.stack(
        [
            summed(
                texel[:, c] * (light[c].take(face) + glow * raster.faces.tint[c].take(face))
                + reflection[c].take(face)
            )
            for c in range(3)
        ]
    )
    depth = summed(depth_of(key)) * share
    colour *= share * _local_light(rng, depth, fine, air)
    return air.veil(colour, depth), count / SAMPLES**2


def _face_light(
    rng: Random, faces: Faces, camera: Camera, air: Atmosphere
) -> tuple[Floats, Floats]:
    """For each face, what multiplies its texels, and the reflection of the sky that is added."""
    a, b, c, d = faces.corners.swapaxes(0, 1)
    normal, to_eye = cross(c - a, d - b), camera.position[:, None] - (a + c) / 2
    normal /= np.linalg.norm(normal, axis=0) + 1e-9
    facing = (normal * to_eye).sum(0) / np.linalg.norm(to_eye, axis=0)
    normal *= np.sign(facing)
    sunward = np.maximum((normal * air.sun[:, None]).sum(0), 0)
    # Leaves turn every way, so some are in the sun whichever way their cutout faces.
    sunward = np.where(faces.label == LABEL["vegetation"], 0.25 + 0.5 * sunward, sunward)
    skyward = 0.85 + 0.2 * normal[1] + 0.1 * normal[0] * air.sun[0]
    light = planes(air.ambient)[:, 0] * skyward + planes(air.sunlight)[:, 0] * sunward
    mirror = 0.03 + 0.3 * np.maximum(normal[1], 0) ** 2 + 0.15 * (1 - np.abs(facing)) ** 3
    return faces.tint * light, planes(air.horizon)[:, 0] * (faces.gloss * mirror)


def _local_light(rng: Random, depth: Floats, fine: Camera, air: Atmosphere) -> Floats:
    """Patches of light and shade, and the gloom near the ground, where less of the sky is seen."""
    step_x, step_y, step_z = fine.rays()
    y = fine.elevation + depth * step_y[::SAMPLES]
    along = depth * (step_x + step_z)[::SAMPLES]
    patches = noise.sample(rng, 2.2, 3 * along, 4 * y + along)
    contrast = 0.3 if air.light == "night" else rng.uniform(0.05, 0.2)
    gloom = rng.uniform(0.05, 0.4) / (1 + np.maximum(y, 0) / 3)
    return np.exp(contrast * patches) * (1.1 - gloom)
