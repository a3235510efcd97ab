"""One scene from its file to its mask, in bounded memory.

A scene is cut into upright panels, as wide as memory allows: most scenes are one. Down each
panel, rows flow from the reader through the blender to the writer, and none is held for long.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from domains import IGNORE
from domains.errors import InputError, RunError
from domains.outputs.geotiffs import TILE
from domains.outputs.masks import Block
from domains.outputs.predictions import Outputs, write_prediction
from domains.readers.headers import File
from domains.readers.strips import Strips, pixel_bytes, read_gaps, read_strips
from domains.readers.windows import Window, Zoom
from learning.cpu.threads import side_by_side
from learning.evaluation.sliding import Axis, Slider, Taps, classify, decide
from learning.experts.loading import load_network
from learning.models.folding import streamline
from orchestrator.deploy.destination import Destination
from orchestrator.deploy.preprocessing import Preprocessing
from orchestrator.deploy.recipe import Recipe
from orchestrator.deploy.tasks import SceneTask

_PANEL_BYTES = 2**29
_EXPERTS_LOADED = 4
_SMALL = 2**17  # pixels of a scene that cannot fill a batch

_axis, _taps, _destination = (
    lru_cache(4)(Axis.over),
    lru_cache(4)(Taps.between),
    lru_cache(1)(Destination),
)


class Writing(NamedTuple):
    """Where a command's files go, and which they are."""

    out: str
    outputs: Outputs = Outputs()
    force: bool = False
    """Whether they may replace a user's."""
    model: str = ""
    """A hash of the weights and the options."""


class Segmenter:
    """A loaded model that predicts scenes, window by window, and writes their masks."""

    def __init__(self, recipe: Recipe, weights: bytes, gpu: bool = True) -> None:
        self.recipe, self._weights, self._gpu = recipe, weights, gpu
        self.slider_of = lru_cache(_EXPERTS_LOADED)(self._load)

    def _load(self, expert: int | None) -> Slider:
        recipe = self.recipe
        network = load_network(recipe.blueprint, self._weights, self._gpu, expert)
        network = streamline(network, recipe.window, recipe.blueprint.bands)
        # Short windows are padded as they were when the model was scored.
        return Slider(network, "symmetric" if recipe.whole_frames else "constant", recipe.flips)

    def attempt_all(
        self, tasks: Sequence[SceneTask], writing: Writing, advance: Callable[[int], None]
    ) -> list[Exception]:
        """Predict every task, and return the errors of the scenes that failed.

        `advance` is called with the number of pixels in each block of a mask that has been written.
        """
        attempt = partial(self.attempt, writing=writing, advance=advance)
        failures: list[Exception] = []
        for expert in dict.fromkeys(task.preprocessing.expert for task in tasks):
            small, large = list[SceneTask](), list[SceneTask]()
            for task in (task for task in tasks if task.preprocessing.expert == expert):
                is_small = task.pixels * max(1, task.preprocessing.scale) ** 2 <= _SMALL
                (small if is_small else large).append(task)
            ended = side_by_side(attempt, small, self.slider_of(expert).network.device)
            failures += (error for errors in (*ended, *map(attempt, large)) for error in errors)
        return failures

    def attempt(
        self, task: SceneTask, writing: Writing, advance: Callable[[int], None]
    ) -> list[Exception]:
        """Write the task's files. An error that affects only one scene is returned, not raised."""
        self.slider_of(task.preprocessing.expert)
        try:
            self._write(task, writing, advance)
        except InputError as error:
            if task.scene is not task.pieces[0].scene:  # so that a damaged tile stops no other
                alone = (SceneTask(piece.scene, (piece,)) for piece in task.pieces)
                return [each for one in alone for each in self.attempt(one, writing, advance)]
            return [InputError(str(error))]  # with no traceback, which would hold its pixels
        except OSError as error:
            mask = _destination(writing.out).address(task.pieces[0].mask)
            cause = error.strerror or error.__cause__ or error
            return [RunError(f"{mask} cannot be written ({cause}). Check the disk's space.")]
        return []

    def _write(self, task: SceneTask, writing: Writing, advance: Callable[[int], None]) -> None:
        outputs, region, origin = (
            writing.outputs,
            Window.around(task.places),
            task.origin(writing.model),
        )
        blocks = self._blocks(
            task.scene, task.preprocessing, region, outputs.need_probabilities, advance
        )
        whole = _gathered(blocks, region) if task.pieces[1:] else None
        for piece, place in zip(task.pieces, task.places, strict=True):
            if whole is not None:
                own = whole[place.shifted(-region.top, -region.left).slices]
                blocks = iter([(piece.scene.header.whole, own)])
            with _destination(writing.out).writing(outputs.names(piece.mask)) as folder:
                write_prediction(
                    folder / piece.mask,
                    piece.scene,
                    self.recipe.classes,
                    blocks,
                    outputs,
                    origin,
                    writing.force,
                )

    def mask_of(
        self, scene: File, how: Preprocessing, region: Window | None = None
    ) -> NDArray[np.uint8]:
        """A scene's whole mask, or a part of it, in memory."""
        region = region or scene.header.whole
        return _gathered(self._blocks(scene, how, region, False, lambda _: None), region)

    def _blocks(
        self,
        scene: File,
        how: Preprocessing,
        region: Window,
        probabilities: bool,
        advance: Callable[[int], None],
    ) -> Iterator[Block]:
        """The blocks of a region, counted from its corner. They are as in the whole scene's."""
        imagery, slider = how.imagery, self.slider_of(how.expert)
        zoom = Zoom(scene.header.whole, how.scale)
        down, across = self._axes(slider, how.whole, *zoom.shape)
        rows, columns = map(_taps, scene.header.whole.shape, zoom.shape)
        rows = rows[region.slices[0]]
        down = down.touching(rows.low[0], rows.high[-1] + 1)
        (first, last), step = down.extent, self._panel_width(slider, scene, zoom.scale, down.reach)
        decision = partial(decide, threshold=self.recipe.threshold, probabilities=probabilities)
        for left in range(region.left, region.right, step):
            panel = region._replace(left=left, right=min(left + step, region.right))
            own = columns[left : panel.right]
            windows = across.touching(own.low[0], own.high[-1] + 1)
            start, stop = windows.extent
            pixels = read_strips(scene, imagery, zoom, Window(first, start, last, stop))
            logits = slider.blend(Strips(pixels), down.from_start(), windows)
            labels = Strips(classify(logits, rows.less(first), own, start, decision))
            gaps = Strips(read_gaps(scene, imagery, panel))
            panel = panel.shifted(-region.top, -region.left)
            for top in range(0, panel.bottom, TILE):
                block = panel._replace(top=top, bottom=min(top + TILE, panel.bottom))
                values = labels.take(top, block.bottom)
                if imagery.may_have_gaps(scene.header):
                    values = values.copy()
                    np.atleast_3d(values)[gaps.take(top, block.bottom), 0] = IGNORE
                yield block, values
                advance(block.shape[0] * block.shape[1])

    def _axes(self, slider: Slider, whole: int, height: int, width: int) -> tuple[Axis, Axis]:
        recipe = self.recipe
        sides = recipe.window, recipe.window
        if recipe.takes_whole(whole, (height, width)):
            sides = slider.network.window_for(height, width)
        return _axis(height, sides[0], recipe.overlap), _axis(width, sides[1], recipe.overlap)

    def _panel_width(self, slider: Slider, scene: File, scale: float, rows: int) -> int:
        """The widest panel that fits in memory, in stored pixels: a whole number of mask tiles."""
        bands = self.recipe.blueprint.bands
        # Three strips of float32 logits and two of 16-bit pixels are alive at once. A scaled row
        # is made of about 3 / scale stored ones, and a few are being decoded at once.
        blending = (12 * slider.channels + 4 * bands) * rows * scale
        reading = 4 * pixel_bytes(scene.header) * 3 / scale
        return max(1, int(_PANEL_BYTES / (blending + reading + 4 * TILE)) // TILE) * TILE


def _gathered(blocks: Iterator[Block], region: Window) -> NDArray[Any]:
    window, values = next(blocks)
    whole = np.empty((*region.shape, *values.shape[2:]), values.dtype)
    whole[window.slices] = values
    for window, values in blocks:
        whole[window.slices] = values
    return whole
