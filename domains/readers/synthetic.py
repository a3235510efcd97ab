"""Generated aerial scenes, for the demo and for tests.

One look's roofs have the colours of another's ground, so fine-tuning forgets. Shadows, ridges
and surroundings still tell them apart, so one model can learn every look.
"""

import colorsys
import copy
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw

from domains.readers.labels import class_table
from domains.simulators.settings import StreetsOptions, match_classes

Colour = tuple[int, int, int]
Point = tuple[float, float]

THINGS = ("background", "building", "road", "water", "tree", "field")
_SYNONYMS = {"roof": "building", "forest": "tree", "vegetation": "tree", "agriculture": "field"}
_GROUND, _ROOF, _ROAD, _WATER, _TREE, _FIELD = range(len(THINGS))


class Look(NamedTuple):
    """A region's colours and objects. Sizes are in pixels, and counts for 256 × 256 of them."""

    ground: Colour
    fields: tuple[Colour, ...]
    roofs: tuple[Colour, ...]
    road: Colour
    water: Colour
    tree: Colour
    roof_sides: tuple[int, int]
    buildings: int
    trees: int
    shadow: Point


# fmt: off
LOOKS = {
    "suburb": Look(
        (88, 126, 72), ((104, 142, 78), (70, 108, 66)), ((178, 88, 64), (196, 116, 78)),
        (120, 120, 124), (54, 92, 140), (40, 80, 44), (11, 22), 60, 70, (3, 3),
    ),
    "desert": Look(
        (204, 160, 112), ((184, 104, 72), (196, 124, 82)), ((226, 228, 232), (168, 176, 186)),
        (74, 70, 70), (60, 150, 156), (96, 112, 60), (12, 26), 48, 16, (-3, 2),
    ),
    "farmland": Look(
        (170, 168, 104), ((214, 214, 206), (150, 100, 70)), ((58, 72, 104), (70, 70, 80)),
        (188, 172, 140), (96, 128, 120), (62, 100, 50), (12, 28), 40, 40, (2, -3),
    ),
    "harbour": Look(
        (92, 96, 110), ((62, 74, 102), (164, 170, 180)), ((84, 140, 84), (200, 172, 104)),
        (48, 48, 54), (34, 56, 92), (52, 76, 60), (14, 32), 36, 10, (-3, -3),
    ),
}
# fmt: on


def draw(look: str, scene: str, size: int, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image and its mask of class numbers. The same arguments give the same pixels."""
    numbers = _class_numbers(classes)
    canvas = Canvas.of(look, scene, size)
    canvas.add_fields()
    canvas.add_water()
    canvas.add_roads()
    canvas.add_buildings(extra_kinds=len(numbers) - len(THINGS))
    canvas.add_trees()
    return canvas.photograph(), np.array(numbers, np.uint8)[np.asarray(canvas.things)]


def draw_street(
    look: str, scene: str, size: int, classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """As `draw`, from the `streets` renderer. No simulator's frame has a seed this large."""
    from domains.simulators.streets import Streets

    seed = 2**32 + zlib.crc32(f"{look}/{scene}".encode())
    image, mask = Streets(StreetsOptions.of_look(look)).render(seed, 0, size, size)
    return image, class_table(match_classes(Streets.classes, classes, {}))[mask]


def _class_numbers(classes: Sequence[str]) -> list[int]:
    """Each thing's class: by name, then in order. Classes left over become kinds of roof."""
    names = [name.lower().removesuffix("s") for name in classes]
    names = [_SYNONYMS.get(name, name) for name in names]
    spare = [number for number, name in enumerate(names) if number and name not in THINGS[1:]]
    numbers = [0]
    for thing in THINGS[1:]:
        numbers.append(names.index(thing) if thing in names else spare.pop(0) if spare else 0)
    return numbers + spare


def _generator(text: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(text.encode()))


def _colour(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def _random_look(name: str) -> Look:
    """A look of its own for any name, with roofs across the colour wheel from the ground."""
    rng = _generator(name)
    hue, light, turn = rng.random(), rng.uniform(0.45, 0.75), rng.uniform(0, 2 * np.pi)
    return LOOKS["suburb"]._replace(
        ground=_colour(hue, 0.35, light),
        fields=(_colour(hue + 0.1, 0.5, light), _colour(hue - 0.1, 0.25, light + 0.15)),
        roofs=(_colour(hue + 0.45, 0.5, 1.35 - light), _colour(hue + 0.55, 0.4, 0.7)),
        roof_sides=(11, int(rng.integers(20, 32))),
        buildings=int(rng.integers(36, 60)),
        trees=int(rng.integers(10, 70)),
        shadow=(4 * np.cos(turn), 4 * np.sin(turn)),
    )


class Canvas:
    """A picture, and beside it a map of the thing at each pixel."""

    def __init__(self, look: Look, size: int, rng: np.random.Generator) -> None:
        self.look, self.size, self.rng = look, size, rng
        self.picture = Image.new("RGB", (size, size), look.ground)
        self.things = Image.new("L", (size, size), _GROUND)
        self.brush = ImageDraw.Draw(self.picture, "RGBA")
        self.marker = ImageDraw.Draw(self.things)
        self.heading = rng.uniform(0, np.pi)

    @classmethod
    def of(cls, look: str, scene: str, size: int) -> Self:
        """A blank one, whose draws follow from the names of its look and its scene."""
        return cls(LOOKS.get(look) or _random_look(look), size, _generator(f"{look}/{scene}"))

    def fork(self) -> Self:
        """One with a copy of the picture. They share the map, so that nothing is built twice."""
        other = copy.copy(self)
        other.picture = self.picture.copy()
        other.brush = ImageDraw.Draw(other.picture, "RGBA")
        return other

    def add_plots(self, share: float) -> None:
        """Flat patches of a building's size, so many for each of the look's buildings."""
        for centre in self._scatter(2 * share * self.look.buildings):
            corners = _box(centre, self.rng.uniform(*self.look.roof_sides, 2), self.heading)
            if self._is_free(np.vstack([corners, centre])):
                self._paint(corners, self._one_of(self.look.fields), _FIELD)

    def add_fields(self) -> None:
        """Large fields with furrows."""
        for centre in self._scatter(7):
            corners = _box(centre, self.rng.uniform(36, 90, 2), self.heading)
            self._paint(corners, self._one_of(self.look.fields), _FIELD)
            for share in np.arange(0.05, 1, 0.1):
                furrow = corners[:2] + share * (corners[3] - corners[0])
                self.brush.line(_points(furrow), (0, 0, 0, 18))

    def add_water(self) -> None:
        """Round ponds."""
        for centre in self._scatter(1.5):
            self._paint(self._blob(centre, self.rng.uniform(14, 34)), self.look.water, _WATER)

    def add_roads(self) -> None:
        """Straight roads, in two directions."""
        for number, centre in enumerate(self._scatter(4)):
            heading = self.heading + number % 2 * np.pi / 2
            self._paint(_box(centre, (512, self.rng.uniform(5, 8)), heading), self.look.road, _ROAD)

    def add_buildings(self, extra_kinds: int, share: float = 1) -> None:
        """This share of the look's buildings, where there is room."""
        for centre in self._scatter(2 * share * self.look.buildings):
            sides = self.rng.uniform(*self.look.roof_sides, 2)
            corners = _box(centre, sides, self.heading + self.rng.normal(0, 0.08))
            if not self._is_free(
                np.vstack([corners, centre, (corners + corners[[1, 2, 3, 0]]) / 2])
            ):
                continue
            colour, thing = self._one_of(self.look.roofs), _ROOF
            if kind := int(self.rng.integers(extra_kinds + 1)):
                colour, thing = _colour(kind / extra_kinds, 0.8, 0.9), len(THINGS) + kind - 1
            self.brush.polygon(_points(corners + self.look.shadow), (0, 0, 0, 130))
            self._paint(corners, colour, thing)
            ridge = (corners[[1, 0]] + corners[[2, 3]]) / 2
            self.brush.polygon(_points(np.vstack([corners[:2], ridge])), (0, 0, 0, 32))

    def add_trees(self) -> None:
        """Crowns with shadows, where there is room."""
        for centre in self._scatter(self.look.trees):
            crown = self._blob(centre, self.rng.uniform(3, 7))
            if self._is_free(crown[::4]):
                self.brush.polygon(_points(crown + np.divide(self.look.shadow, 2)), (0, 0, 0, 90))
                self._paint(crown, self._one_of([self.look.tree]), _TREE)

    def photograph(self) -> np.ndarray:
        """The picture under uneven light, with a sensor's grain."""
        coarse = self.rng.normal(1, 0.05, (self.size // 24 + 2,) * 2).astype(np.float32)
        light = Image.fromarray(coarse).resize(self.picture.size, Image.Resampling.BICUBIC)
        grain = 6 * self.rng.standard_normal((self.size, self.size, 3), np.float32)
        lit = np.asarray(self.picture) * np.asarray(light)[..., None]
        return np.clip(lit + grain, 0, 255).astype(np.uint8)

    def _scatter(self, density: float) -> np.ndarray:
        count = int(density * (self.size / 256) ** 2 + self.rng.random())
        return self.rng.uniform(0, self.size, (count, 2))

    def _one_of(self, colours: Sequence[Colour]) -> Colour:
        chosen = colours[int(self.rng.integers(len(colours)))] + self.rng.normal(0, 6, 3)
        red, green, blue = np.clip(chosen, 0, 255).astype(int).tolist()
        return red, green, blue

    def _blob(self, centre: np.ndarray, radius: float) -> np.ndarray:
        turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        reach = radius * (1 + 0.2 * np.sin(2 * turns + self.rng.uniform(0, 2 * np.pi)))
        return centre + reach[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])

    def _is_free(self, points: np.ndarray) -> bool:
        inside = np.clip(points, 0, self.size - 1).astype(int).tolist()
        return all(self.things.getpixel((x, y)) in (_GROUND, _FIELD) for x, y in inside)

    def _paint(self, outline: np.ndarray, colour: Colour, thing: int) -> None:
        self.brush.polygon(_points(outline), colour)
        self.marker.polygon(_points(outline), thing)


def _box(centre: np.ndarray, sides: np.ndarray | Point, heading: float) -> np.ndarray:
    along = np.array([np.cos(heading), np.sin(heading)])
    across = np.array([-along[1], along[0]])
    signs = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    return centre + signs @ np.array([along * sides[0], across * sides[1]]) / 2


def _points(outline: np.ndarray) -> list[float]:
    return outline.ravel().tolist()
