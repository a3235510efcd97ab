"""Preparing many polygons, and a large COCO file. Prints a table of docs/speed.md.

    python -m benchmarks.labels_speed FOLDER [--factors 0.1 1 10] [--rows polygons coco]

At factor 1 there are a million polygons over 1,000 scenes, and 100,000 images of 5 annotations.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from PIL import Image
from rasterio.transform import Affine

from benchmarks.measuring import measure

SIDE, ACROSS, CRS = 256, 100, "EPSG:32633"
PREPARE = """
import sys
from pathlib import Path
from domains.discovery.splits import find_splits
from domains.patches.cutting import write_patches
from domains.settings import Domain, Patching
root, size = Path(sys.argv[1]), int(sys.argv[2])
domain = Domain(name="any", path=root / "data")
for name, split in find_splits(domain, ("background", "roof"), data_seed=0).items():
    assert split.fingerprint
    write_patches(split, Patching(size=size).cut(domain, name, 0), root / name, threads=2)
"""


def write_polygons(root: Path, factor: float) -> tuple[str, int]:
    """One GeoPackage in another CRS than the scenes'."""
    scenes, rng = round(1000 * factor), np.random.default_rng(0)
    corners = np.array([368000, 5807000]) + SIDE * np.c_[np.divmod(range(scenes), ACROSS)]
    for number, (west, south) in enumerate(corners.tolist()):
        place = {"crs": CRS, "transform": Affine(1, 0, west, 0, -1, south + SIDE)}
        with rasterio.open(
            root / f"{number}.tif", "w", "GTiff", SIDE, SIDE, 1, **place, dtype="uint8"
        ) as file:
            file.write(rng.integers(255, size=(1, SIDE, SIDE), dtype=np.uint8))
    for start in range(0, scenes, 500):
        low = corners[start : start + 500].repeat(1000, 0)
        x, y = (low + rng.uniform(0, SIDE, low.shape)).T
        shapes = shapely.to_wkb(shapely.box(x, y, x + 4, y + 4))
        options = {"crs": "EPSG:25833", "geometry_type": "Polygon", "append": start > 0}
        pyogrio.raw.write(root / "roofs.gpkg", shapes, [], [], SPATIAL_INDEX="NO", **options)
    return f"{1000 * scenes:,} polygons over {scenes:,} scenes", SIDE


def write_coco(root: Path, factor: float) -> tuple[str, int]:
    count, rng = round(100_000 * factor), np.random.default_rng(0)
    square, images, annotations = np.array([0, 0, 6, 0, 6, 6, 0, 6]), [], []
    for number in range(count):
        Image.fromarray(rng.integers(255, size=(32, 32), dtype=np.uint8)).save(
            root / f"{number}.png"
        )
        images.append({"id": number, "file_name": f"{number}.png", "height": 32, "width": 32})
        annotations += (
            {"image_id": number, "category_id": 1, "segmentation": [(square + shift).tolist()]}
            for shift in rng.integers(26, size=5)
        )
    content = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": "roof"}],
    }
    (root / "instances.json").write_text(json.dumps(content))
    return f"COCO with {count:,} images", 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--factors", nargs="+", type=float, default=[0.1, 1, 10])
    parser.add_argument("--rows", nargs="+", default=["polygons", "coco"])
    given = parser.parse_args()
    print("| Labels | Seconds | Peak GiB |\n|---|---:|---:|")
    for row in given.rows:
        for factor in given.factors:
            (root := given.folder / f"{row}-{factor}" / "data").mkdir(parents=True)
            title, size = {"polygons": write_polygons, "coco": write_coco}[row](root, factor)
            spent = measure([sys.executable, "-c", PREPARE, root.parent, str(size)])
            print(f"| {title} | {spent.seconds:.0f} | {spent.gib:.2f} |", flush=True)
            shutil.rmtree(root.parent)


if __name__ == "__main__":
    main()
