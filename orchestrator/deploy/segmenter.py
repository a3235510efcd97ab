"""One scene from its file to its mask, in bounded memory.

A scene is cut into upright panels, as wide as memory allows: most scenes are one. Down each
panel, rows flow from the reader through the blender to the writer, and none is held for long.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from domains import IGNORE
from domains.errors import InputError, RunError
from domains.outputs.masks import TILE, Block, write_mask
from domains.outputs.polygons import write_polygons
from domains.readers.rasters import File
from domains.readers.strips import Strips, pixel_bytes, read_gaps, read_strips
from domains.readers.windows import Window, Zoom
from learning.cpu.threads import side_by_side
from learning.evaluation.sliding import Axis, Slider, Taps, classify
from learning.experts.loading import load_network
from learning.models.folding import streamline
from orchestrator.deploy.preprocessing import Preprocessing
from orchestrator.deploy.recipe import Recipe
from orchestrator.deploy.scenes import SceneTask
from orchestrator.store.bundle import WHOLE_PIXELS

_PANEL_BYTES = 2**29
_EXPERTS_LOADED = 4
_SMALL = 2**17  # pixels of a scene that cannot fill a batch


class Segmenter:
    """A loaded model that predicts scenes, window by window, and writes their masks."""

    def __init__(self, recipe: Recipe, weights: bytes, gpu: bool = True) -> None:
        self.recipe, self._weights, self._gpu = recipe, weights, gpu
        self._slider_of = lru_cache(_EXPERTS_LOADED)(self._load)

    def _load(self, expert: int | None) -> Slider:
        recipe = self.recipe
        network = load_network(recipe.blueprint, self._weights, self._gpu, expert)
        network = streamline(network, recipe.window, recipe.blueprint.bands)
        # Short windows are padded as they were when the model was scored.
        return Slider(network, "symmetric" if recipe.whole_frames else "constant")

    def attempt_all(
        self, tasks: Sequence[SceneTask], advance: Callable[[int], None]
    ) -> list[Exception]:
        """Predict every task, and return the errors of those that failed, in the tasks' order.

        `advance` is called with the number of pixels in each block of a mask that has been written.
        """
        attempt = partial(self.attempt, advance=advance)
        done: dict[SceneTask, Exception | None] = {}
        for expert in dict.fromkeys(task.preprocessing.expert for task in tasks):
            own = [task for task in tasks if task.preprocessing.expert == expert]
            small = [t for t in own if t.pixels * max(1, t.preprocessing.scale) ** 2 <= _SMALL]
            ended = side_by_side(attempt, small, self._slider_of(expert).network.device)
            done |= zip(small, list(ended), strict=True)
            done |= {task: attempt(task) for task in own if task not in done}
        return list(filter(None, map(done.get, tasks)))

    def attempt(self, task: SceneTask, advance: Callable[[int], None]) -> Exception | None:
        """Write the task's files. An error that affects only this scene is returned, not raised."""
        classes, slider = self.recipe.classes, self._slider_of(task.preprocessing.expert)
        try:
            blocks = self._blocks(slider, task.scene, task.preprocessing, advance)
            write_mask(task.mask, task.scene, classes, blocks, task.force)
            if task.polygons:
                write_polygons(task.polygons, task.mask, classes, task.force)
        except InputError as error:
            return InputError(str(error))  # with no traceback, which would hold the scene's pixels
        except OSError as error:
            cause = error.strerror or error.__cause__ or error
            return RunError(f"{task.mask} cannot be written ({cause}). Check the disk's space.")
        return None

    def mask_of(self, scene: File, how: Preprocessing) -> NDArray[np.uint8]:
        """A scene's whole mask, in memory."""
        mask = np.empty(scene.header.whole.shape, np.uint8)
        for block, part in self._blocks(self._slider_of(how.expert), scene, how, lambda _: None):
            mask[block.slices] = part
        return mask

    def _blocks(
        self, slider: Slider, scene: File, how: Preprocessing, advance: Callable[[int], None]
    ) -> Iterator[Block]:
        imagery, (height, width) = how.imagery, scene.header.whole.shape
        zoom = Zoom(scene.header.whole, how.scale)
        down, across = self._axes(slider, how.whole, *zoom.shape)
        rows, columns = map(Taps.between, (height, width), zoom.shape)
        step = self._panel_width(slider, scene, zoom.scale, down.reach)
        for left in range(0, width, step):
            panel = Window(0, left, height, min(left + step, width))
            own = columns[left : panel.right]
            windows = across.touching(own.low[0], own.high[-1] + 1)
            start, stop = windows.extent
            pixels = read_strips(scene, imagery, zoom, zoom.whole._replace(left=start, right=stop))
            logits = slider.blend(Strips(pixels), down, windows)
            labels = Strips(classify(logits, rows, own, start))
            gaps = Strips(read_gaps(scene, imagery, panel))
            for top in range(0, height, TILE):
                block = panel._replace(top=top, bottom=min(top + TILE, height))
                mask = labels.take(top, block.bottom)
                if imagery.may_have_gaps(scene.header):
                    mask = np.where(gaps.take(top, block.bottom), np.uint8(IGNORE), mask)
                yield block, mask
                advance(mask.size)

    def _axes(self, slider: Slider, whole: int, height: int, width: int) -> tuple[Axis, Axis]:
        recipe = self.recipe
        sides = recipe.window, recipe.window
        most = WHOLE_PIXELS if recipe.whole_frames else 0 if recipe.only_windows else whole
        if height * width <= most:
            sides = slider.network.window_for(height, width)
        return Axis.over(height, sides[0], recipe.overlap), Axis.over(
            width, sides[1], recipe.overlap
        )

    def _panel_width(self, slider: Slider, scene: File, scale: float, rows: int) -> int:
        """The widest panel that fits in memory, in stored pixels: a whole number of mask tiles."""
        bands = self.recipe.blueprint.bands
        # Three strips of float32 logits and two of 16-bit pixels are alive at once. A scaled row
        # is made of about 3 / scale stored ones, and a few are being decoded at once.
        blending = (12 * slider.channels + 4 * bands) * rows * scale
        reading = 4 * pixel_bytes(scene.header) * 3 / scale
        return max(1, int(_PANEL_BYTES / (blending + reading + 4 * TILE)) // TILE) * TILE
