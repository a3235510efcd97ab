"""Folders whose names say little. Each is read as `init` writes it, and its pixels counted."""

import json

import numpy as np
import pyogrio.raw
import pytest
import shapely
from PIL import Image
from rasterio import features, warp

from domains.readers.synthetic import draw
from orchestrator import Experiment, load_results
from orchestrator.experiment.document import read_document, to_yaml
from tests import tiny
from tests.domains import ground
from tests.domains.discovery.test_legends import COLOURS, CVAT, write_export, write_yolo
from tests.domains.making import save
from tests.domains.readers.test_placing import box, write_shapes
from tests.orchestrator.cli.test_data_commands import output

SCENES = [draw("suburb", str(number), 64, ["ground", "building"]) for number in range(8)]
BUILT = sum(int(mask.sum()) for _, mask in SCENES)


def picture(kind, image, mask):
    numbered = np.arange(64, dtype=np.uint8).reshape(8, 8).repeat(8, 0).repeat(8, 1)
    return {
        "image": image,
        "later": image[::-1],
        "radar": image[..., 0] * np.uint16(99) + image[..., 1],
        "mask": 255 * mask,
        "colours": COLOURS[mask],
        "instances": mask * numbered,
        "preview": image // 2 + COLOURS[mask] // 2,
        "small": np.asarray(Image.fromarray(image).resize((16, 16))),
    }[kind]


def initialised(root):
    output("init", root, "--out", file := root.parent / "e.yaml")
    (domain,) = Experiment.load(file).config.domains
    splits = json.loads(output("inspect", file, "--json"))["domains"][0]["splits"].values()
    classes = Experiment.load(file).config.classes
    pixels = {name: sum(split["pixels"][name] for split in splits) for name in classes}
    return domain, pixels, next(iter(splits))["bands"], file.read_text()


LAYOUTS = {
    "A and OUT": ({"image": "A/{n}.png", "mask": "OUT/{n}.png"}, 3),
    "spacenet": (
        {"image": "3band/3band_AOI_1_img{n}.tif", "mask": "building_mask_vis/AOI_1_img{n}.png"},
        3,
    ),
    "two kinds of mask": (
        {
            "image": "image/{city}/{half}.jpg",
            "colours": "label_color/{city}/{half}.png",
            "mask": "label_gray/{city}/{half}.png",
        },
        3,
    ),
    "idd lite": (
        {
            "image": "leftImg8bit/{split}/{half}/{n}7_image.jpg",
            "mask": "gtFine/{split}/{half}/{n}7_label.png",
            "instances": "gtFine/{split}/{half}/{n}7_inst_label.png",
        },
        3,
    ),
    "flat with previews": (
        {"image": "t{n}.png", "mask": "t{n}_m.png", "preview": "t{n}_overlay.png"},
        3,
    ),
    "previews beside the masks": (
        {"image": "images/{n}.png", "mask": "masks/{n}.png", "preview": "masks/{n}_preview.png"},
        3,
    ),
    "thumbnails and instances": (
        {"image": "x/{n}.png", "small": "w/{n}.png", "instances": "y/{n}.png", "mask": "z/{n}.png"},
        3,
    ),
    "masks named as inputs are": ({"mask": "input/{n}.png", "image": "target/{n}.png"}, 3),
    "splits in the names": ({"image": "{split}_ortho/{n}.png", "mask": "{split}_cls/{n}.png"}, 3),
    "a grid of tiles": ({"image": "a/t_{city}_{half}.png", "mask": "c/m_{city}_{half}.png"}, 3),
    "levir": (
        {
            "image": "{split}/A/{n}.png",
            "later": "{split}/B/{n}.png",
            "mask": "{split}/label/{n}.png",
        },
        6,
    ),
    "cdd": ({"image": "A/{n}.jpg", "later": "B/{n}.jpg", "mask": "OUT/{n}.jpg"}, 6),
    "dates in the names": (
        {"image": "s{n}_pre.png", "later": "s{n}_post.png", "mask": "s{n}_cm.png"},
        6,
    ),
    "years": ({"image": "2012/{n}.png", "later": "2016/{n}.png", "mask": "change/{n}.png"}, 6),
    "radar too": ({"image": "s2/{n}.tif", "radar": "s1/{n}.tif", "mask": "lc/{n}.tif"}, 3),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_images_and_masks_are_found_by_what_they_hold(tmp_path, name):
    paths, bands = LAYOUTS[name]
    for n, scene in enumerate(SCENES):
        words = {"n": n, "city": n % 2, "half": n // 2, "split": "val" if n > 5 else "train"}
        for kind, path in paths.items():
            save(tmp_path / "data" / path.format(**words), picture(kind, *scene))
    domain, pixels, found, text = initialised(tmp_path / "data")
    assert found == bands
    assert pixels["foreground"] == pytest.approx(BUILT, rel=0.01 * (name == "cdd"))
    for kind, glob in zip(("image", "later"), domain.dates or (), strict=False):
        assert paths[kind].replace("{n}", "*").split("/")[-2:][0].strip("s*") in glob
    assert ("# or else: " in text) >= (name in ("two kinds of mask", "radar too"))
    assert "overlay" not in str(domain.images)


def test_a_label_raster_is_told_from_its_orthophoto(tmp_path):
    image, mask = (np.vstack(planes) for planes in zip(*SCENES, strict=True))
    ground.raster(tmp_path / "data/flight.tif", image, ground.grid(0))
    ground.raster(
        tmp_path / "data/cover.tif", 255 * mask.repeat(2, 1).repeat(2, 0), ground.grid(0, 0.5)
    )
    assert initialised(tmp_path / "data")[1]["foreground"] == BUILT


def test_files_of_shapes_become_classes_and_an_area(tmp_path):
    ground.write(root := tmp_path / "data", "ortho")
    ground.write(root, "dsm", ground.IMAGES[..., 0].astype(np.float32))
    write_shapes(root / "houses.shp", [box(n, 4, 4, 5) for n in range(6)], ["a"] * 6)
    road = shapely.LineString([(367000, 5806980.5), (369000, 5806980.5)])
    write_shapes(
        root / "roads.shp",
        [road, shapely.LineString([(367000, 5807900), (367001, 5807900)])],
        ["a"] * 2,
    )
    write_shapes(root / "aoi.gpkg", [box(0, 0, 0, 128)], ["a"])
    domain, pixels, bands, _ = initialised(root)
    assert (domain.area, domain.width, bands) == ("aoi.gpkg", 5, 3)
    assert pixels == {"background": 128 * 27 - 100, "houses": 100, "roads": 128 * 5}


def test_class_names_come_from_a_tools_files(tmp_path):
    for name in ("cvat", "yolo", "loveda"):
        (tmp_path / name / "data").mkdir(parents=True)
    write_export(tmp_path / "cvat/data", COLOURS[ground.MASKS], {"labelmap.txt": CVAT})
    counts = dict(
        zip(["background", "Roofs", "pond"], np.bincount(ground.MASKS.ravel()), strict=True)
    )
    assert initialised(tmp_path / "cvat/data")[1] == counts
    root = write_yolo(tmp_path / "yolo/data", {"data.yaml": "names: [pond, roof]"})
    (root / "train/labels/s1.txt").write_text("1 0 0 0.5 0 0.5 0.5 0 0.5")
    assert initialised(root)[1] == {"background": 5376, "pond": 384, "roof": 384}


def test_lovedas_files_are_read_in_other_folders(tmp_path):
    for n, (image, mask) in enumerate(SCENES):
        split = "val" if n > 5 else "train"
        save(tmp_path / f"LoveDA/img_dir/{split}/{n}.png", image)
        save(tmp_path / f"LoveDA/ann_dir/{split}/{n}.png", mask + 1)
    domain, pixels, _, text = initialised(tmp_path / "LoveDA")
    assert (domain.format, pixels["building"]) == ("loveda", BUILT)
    assert "2 test" in text


@pytest.mark.long
def test_a_shapefile_and_an_orthophoto_go_from_init_to_a_report(tmp_path):
    image, mask = draw("suburb", "town", 384, ["ground", "building"])
    ground.raster(tmp_path / "gis/ortho_2026.tif", image, ground.grid(0))
    traced = features.shapes(mask, mask > 0, transform=ground.grid(0))
    outlines = [warp.transform_geom(ground.UTM, "EPSG:4326", shape) for shape, _ in traced]
    shapes = shapely.to_wkb(list(map(shapely.geometry.shape, outlines)))
    options = {"crs": "EPSG:4326", "geometry_type": "Polygon"}
    pyogrio.raw.write(tmp_path / "gis/Gebäude.shp", shapes, [], [], **options)

    assert tiny.keepseg("init", "gis", cwd=tmp_path).returncode == 0
    file = tmp_path / "experiment.yaml"
    file.write_text(file.read_text().replace("foreground", "building"))
    small = tiny.document(train__epochs=6)
    file.write_text(
        to_yaml(read_document(file) | {k: small[k] for k in ("patch", "model", "train")})
    )
    done = tiny.keepseg("run", file, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert load_results(tmp_path / "out")[0].final > 50
    assert "building" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("names", [("austin{}", "vienna{}"), ("{}a", "{}b")])
def test_a_partly_labelled_folder_pairs_each_mask_with_its_own_image(tmp_path, names):
    for n, (image, mask) in enumerate(SCENES):
        save(tmp_path / f"data/images/{names[0].format(n)}.png", image)
        save(tmp_path / f"data/images/{names[1].format(n)}.png", image[::-1])
        save(tmp_path / f"data/gt/{names[0].format(n)}.png", mask)
    domain, *_ = initialised(tmp_path / "data")
    assert (domain.images, domain.unpaired) == (None, "skip")


@pytest.mark.parametrize(
    ("other", "kind", "keys"),
    [
        ("buildings.tif", "mask", {"images": "before.tif"}),
        ("preview.tif", "preview", {"images": "before.tif"}),
        ("after.tif", "later", {"dates": ("before.tif", "after.tif")}),
    ],
)
def test_pictures_of_one_ground_are_told_apart_beside_shapes(tmp_path, other, kind, keys):
    ground.raster(tmp_path / "data/before.tif", SCENES[0][0], ground.grid(0))
    ground.raster(tmp_path / "data" / other, picture(kind, *SCENES[0]), ground.grid(0))
    write_shapes(tmp_path / "data/buildings.shp", [box(0, 9, 9, 40)], ["a"])
    assert initialised(tmp_path / "data")[0].model_dump(include=set(keys)) == keys


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ({"a.shp": {"user": "xy", "class_id": [3, 7]}}, ["class_3", "class_7"]),
        ({"a.shp": {"housenum": "xy"}}, ["foreground"]),
        (
            {"houses.shp": {"type": "xy"}, "forest_area.shp": {"type": "xy"}},
            ["forest_area", "houses"],
        ),
        ({"houses/export.shp": {}, "water/export.shp": {}}, ["houses", "water"]),
        ({"houses.shp": {}, "water.shp.zip": {}}, ["houses", "water.shp"]),
    ],
)
def test_the_classes_of_shapes_come_from_the_likeliest_names(tmp_path, files, classes):
    ground.write(root := tmp_path / "data")
    for number, (name, fields) in enumerate(files.items()):
        (root / name).parent.mkdir(exist_ok=True)
        shapes = shapely.to_wkb(
            [
                box(0, 9 * number + 4 * n, 0, 3).union(box(5, 9 * number + 4 * n, 0, 3)).envelope
                for n in (0, 1)
            ]
        )
        columns = [
            np.array(list(values), "O" if isinstance(values, str) else int)
            for values in fields.values()
        ]
        options = {"crs": ground.UTM, "geometry_type": "Polygon", "driver": "ESRI Shapefile"}
        pyogrio.raw.write(root / name, shapes, columns, list(fields), **options)
    assert list(initialised(root)[1]) == ["background", *classes]
