"""Time `predict` on one large GeoTIFF, beside plain float32 sliding windows.

    python benchmarks/predict_speed.py [SIDE] [--model BUNDLE]

It prints a Markdown table. Without --model, it times a U-Net on three levels of ResNet-18, for
64 px patches, with random weights. The plain windows are timed on a strip that is already in
memory, and write nothing. Peak memory is read as Linux reports it.
"""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import rasterio
import torch
import typer
from rasterio.transform import from_origin

from domains.patches.grid import spans
from learning.experts.loading import load_network
from learning.models.network import Network, labels_of
from learning.settings import Model, ModelSpec
from learning.training.checkpoints import save_tensors
from orchestrator.deploy.predicting import OVERLAP, predict
from orchestrator.store.bundle import Bundle, LearnedDomain, Scoring

MODEL = Model(encoder="resnet18", options={"encoder_depth": 3, "decoder_channels": [48, 24, 16]})
STRIP_WINDOWS = 4000
TILE = 512


class Timing(NamedTuple):
    pixels: float
    seconds: float
    cpu_seconds: float


def write_scene(path: Path, side: int) -> None:
    """Noisy blocks of colour, tiled and deflated as orthophotos are. No window of it is blank."""
    random = np.random.default_rng(0)
    blocks = random.integers(1, 240, (3, TILE // 16, side // 16 + 1), np.uint8)
    rows = blocks.repeat(16, 1).repeat(16, 2)[..., :side]
    rows += random.integers(0, 16, rows.shape, np.uint8)
    place = {"crs": "EPSG:32633", "transform": from_origin(500_000, 5_000_000, 0.3, 0.3)}
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": "IF_SAFER"}
    packing = {"compress": "deflate", "zlevel": 1, "num_threads": "ALL_CPUS"}
    with rasterio.open(
        path, "w", "GTiff", side, side, 3, dtype="uint8", nodata=0, **place, **layout, **packing
    ) as scene:
        for top in range(0, side, TILE):
            scene.write(rows[:, : side - top], window=((top, min(top + TILE, side)), (0, side)))


def write_bundle(folder: Path) -> None:
    torch.manual_seed(0)
    blueprint = ModelSpec(model=MODEL, bands=3, classes=2, precision="auto")
    domains = (LearnedDomain(name="noise"),)
    bundle = Bundle(folder, ("ground", "roof"), blueprint, 64, "offline", domains, Scoring())
    save_tensors(Network(blueprint, torch.device("cpu")).weights(), bundle.weights)
    bundle.write()


def timed(work: Callable[[], object], pixels: float) -> Timing:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return Timing(pixels, time.perf_counter() - wall, time.process_time() - cpu)


def time_ours(model: Path, scene: Path, side: int) -> tuple[Timing, int]:
    """From the files to the file: loading the model, decoding and encoding all count."""
    timing = timed(lambda: predict(model, scene, scene.parent / "masks"), side**2)
    status = Path("/proc/self/status").read_text()
    return timing, int(status.partition("VmHWM:")[2].split()[0]) * 1024


@torch.no_grad()
def time_plain(model: Path, scene: Path, batch: int) -> Timing:
    bundle = Bundle.read(model)
    blueprint = bundle.blueprint.model_copy(update={"precision": "fp32"})
    network = load_network(blueprint, bundle.weights.read_bytes())
    network.module.to(memory_format=torch.contiguous_format)
    size, stride = bundle.size, round(bundle.size * (1 - OVERLAP))
    with rasterio.open(scene) as dataset:
        side = dataset.width
        starts = [span.start for span in spans(side, size, stride)]
        tops = starts[: max(1, STRIP_WINDOWS * 64**2 // (len(starts) * size**2))]
        strip = dataset.read(window=((0, tops[-1] + size), (0, side))).transpose(1, 2, 0)
    windows = [np.s_[y : y + size, x : x + size] for y, x in product(tops, starts)]

    def forward(some: list[Any]) -> torch.Tensor:
        return network(network.standardise(np.stack([strip[w] for w in some])).contiguous())

    def slide() -> None:
        channels = 1 if blueprint.classes == 2 else blueprint.classes
        total = torch.zeros(channels, *strip.shape[:2], device=network.device)
        for first in range(0, len(windows), batch):
            some = windows[first : first + batch]
            for window, logits in zip(some, forward(some), strict=True):
                total[:, *window] += logits
        labels_of(total[None]).cpu()

    forward(windows[:batch])
    # The strip stands for its share of the scene's windows, since its last rows have no overlap.
    return timed(slide, side**2 * len(tops) / len(starts))


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main(
    side: Annotated[int, typer.Argument(min=TILE, help="The scene's side in pixels.")] = 20_000,
    model: Annotated[Path | None, typer.Option(help="An RGB bundle, learned at scale 1.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        scene = Path(scratch, "scene.tif")
        write_scene(scene, side)
        if model is None:
            write_bundle(model := Path(scratch))
        bundle = Bundle.read(model)
        if bundle.domains[-1].scale != 1:
            raise typer.BadParameter("its last domain must have scale 1", param_hint="--model")
        ours, peak = apart(time_ours, model, scene, side)
        rows = {
            "`keepseg predict`": ours,
            "Plain float32, one window at a time": time_plain(model, scene, 1),
            "Plain float32, 16 windows at a time": time_plain(model, scene, 16),
        }
    print(f"{side:,} × {side:,} pixels, {bundle.size} px windows, overlap {OVERLAP}, ", end="")
    print(f"{torch.get_num_threads()} threads: {ours.seconds:.0f} s, {peak / 2**30:.2f} GiB\n")
    print("| | Megapixels a second | A CPU second | keepseg's gain |\n|---|---:|---:|---:|")
    for name, (pixels, seconds, cpu_seconds) in rows.items():
        gain = ours.pixels / ours.seconds / (pixels / seconds)
        rates = f"{pixels / seconds / 1e6:.2f} | {pixels / cpu_seconds / 1e6:.2f}"
        print(f"| {name} | {rates} | {gain:.1f}× |")


if __name__ == "__main__":
    typer.run(main)
