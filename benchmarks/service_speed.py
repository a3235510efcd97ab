"""`assess`, `compare`, `export` and `predict`'s options. Prints the table in docs/speed.md.

    python -m benchmarks.service_speed

The model is U-Net/ResNet-18 on 256 px patches, hardly trained, on two generated domains. The scenes
are adjacent GeoTIFFs of 512 px. Each time is one command's, start-up included.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import rasterio
from rasterio.transform import from_origin

from benchmarks.measuring import KEEPSEG, measure
from domains.readers.synthetic import draw

SIZES, SIDE = {"Small": 2, "Large": 20}, 512
FILE = """
classes: [background, building]
domains:
  - {name: suburb, format: synthetic, scenes: COUNT}
  - {name: desert, format: synthetic, scenes: COUNT}
patch: {size: 256, limit: {train: 24}}
model: {encoder: resnet18}
train: {epochs: 2, lr: 2e-3, patience: null}
method: keep
"""
COMMANDS = (
    "export runs --out new --with-memory --threshold val",
    "export runs --out old --with-memory --after suburb",
    "export new --out fewer --without suburb",
    "compare old new e.yaml --out made.html",
    "predict new scenes --out made --probabilities --geopackage",
    "predict new scenes --out made --no-neighbours",
    "predict new scenes --out kept",
    "predict new scenes --out kept",
    "assess new scenes",
    "assess new scenes --pick 8 --out made",
    "results runs --table domains",
)


def write_scenes(folder: Path, count: int) -> None:
    folder.mkdir()
    profile = {"width": SIDE, "height": SIDE, "count": 3, "dtype": "uint8", "crs": "EPSG:32737"}
    for number in range(count):
        row, column = divmod(number, 5)
        grid = from_origin(500_000 + column * SIDE, 9_000_000 - row * SIDE, 1, 1)
        image, _ = draw("harbour", str(number), SIDE, ("background", "building"))
        with rasterio.open(
            folder / f"{number}.tif", "w", transform=grid, tiled=True, compress="deflate", **profile
        ) as file:
            file.write(image.transpose(2, 0, 1))


def timed(count: int) -> list[str]:
    write_scenes(Path("scenes"), count)
    Path("e.yaml").write_text(FILE.replace("COUNT", str(12 * count)))
    measure([KEEPSEG, "run", "e.yaml", "--out", "runs"])
    cells = []
    for command in COMMANDS:
        cells.append(f"{measure([KEEPSEG, *command.split()], memory=False).seconds:.1f} s")
        shutil.rmtree("made", ignore_errors=True)
        print(count, command, cells[-1], file=sys.stderr)
    return cells


if __name__ == "__main__":
    columns = []
    for count in SIZES.values():
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            columns.append(timed(count))
    print(f"| Command | {' | '.join(SIZES)} |\n|---|---:|---:|")
    for command, *cells in zip(COMMANDS, *columns, strict=True):
        print(f"| `{command}` | {' | '.join(cells)} |")
