import json
import resource
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import torch
from PIL import Image
from rasterio import features, warp
from rasterio.control import GroundControlPoint

from domains.errors import InputError, RunError
from domains.outputs import polygons
from domains.outputs.masks import write_mask
from domains.readers import strips
from domains.readers.headers import File
from domains.readers.rasters import read_header
from orchestrator.deploy import segmenter, tasks
from orchestrator.deploy.predicting import predict
from orchestrator.store.bundle import Bundle
from tests.orchestrator.deploy.conftest import ODD_NAME
from tests.orchestrator.deploy.plain import PLACE, picture, plain_mask, read_mask, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def save(path, height=40, width=50, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture(height, width, seed)[0]).save(path)
    return path


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def cramped(monkeypatch):
    """So little memory that a small scene takes several panels and many strips."""
    monkeypatch.setattr(segmenter, "_PANEL_BYTES", 1)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 60_000)


def test_a_geotiff_keeps_its_place_and_its_gaps(bundle, tmp_path, cramped):
    image, truth = picture(270, 300)
    image[100:180, 200:] = 0
    gaps = ~image.any(2)
    scene = write_tiff(tmp_path / "scene.v2.tiff", image, nodata=0)
    (path,) = predict(bundle.folder, scene, tmp_path / "out", precision="fp32")
    assert names(tmp_path / "out") == ["scene.v2.tif"]
    with rasterio.open(path) as mask:
        assert (mask.crs, mask.transform, mask.nodata) == (*PLACE.values(), 255)
        assert mask.colormap(1)[0] != mask.colormap(1)[1]
        found = mask.read(1)
    assert np.array_equal(found == 255, gaps)
    assert np.mean(found[~gaps] == plain_mask(bundle.folder, image / 255)[~gaps]) > 0.9999
    assert np.mean(found[~gaps] == truth[~gaps]) > 0.8


def test_a_scaled_16_bit_domain_is_read_as_in_training(bundle, tmp_path, cramped):
    image = picture(131, 301)[0]
    stored = image[..., ::-1].astype(np.uint16) * 16 + 100
    stored[:9, :5] = 7
    scene = write_tiff(tmp_path / "scene.tif", stored)
    (path,) = predict(bundle.folder, scene, tmp_path / "out", domain=ODD_NAME, precision="fp32")

    low, high = np.transpose(bundle.domains[0].range)
    pixels = torch.from_numpy(np.clip((stored[..., ::-1] - low) / (high - low), 0, 1))
    halved = torch.nn.functional.interpolate(
        pixels.permute(2, 0, 1)[None], (66, 150), mode="bilinear", antialias=True
    )
    expected = plain_mask(bundle.folder, halved[0].permute(1, 2, 0).numpy(), (131, 301))
    assert 0.1 < expected.mean() < 0.9
    assert np.mean(read_mask(path) == np.where(stored[..., 0] == 7, 255, expected)) > 0.999


@pytest.mark.parametrize("shape", [(1, 1), (20, 70), (75, 90)])
def test_other_scenes_give_a_palette_png_from_a_run_as_from_its_bundle(
    project, bundle, tmp_path, shape
):
    scene = save(tmp_path / "scene.bmp", *shape)
    (path,) = predict(project / "out", scene, tmp_path, precision="fp32", window=48, overlap=0.5)
    expected = plain_mask(bundle.folder, picture(*shape)[0] / 255, side=48, overlap=0.5)
    with Image.open(path) as mask:
        assert (path.name, mask.mode) == ("scene.png", "P")
        assert np.mean(np.asarray(mask) == expected) > 0.999


def test_small_scenes_side_by_side_get_the_masks_that_each_would_alone(bundle, tmp_path):
    scenes = [save(tmp_path / f"in/{n}.png", 20 + 7 * n, 90 - 9 * n, seed=n) for n in range(8)]
    for number in (2, 5):
        Image.new("RGB", (9 + number, 30)).save(scenes[number])
    scenes.insert(3, save(tmp_path / "in/large.png", 400, 400))
    for scene, mask in zip(scenes, predict(bundle.folder, scenes, tmp_path / "all"), strict=True):
        (alone,) = predict(bundle.folder, scene, tmp_path / "alone")
        assert np.mean(read_mask(mask) == read_mask(alone)) > 0.999


def test_bf16_stays_close_to_float32(bundle, tmp_path):
    scene = save(tmp_path / "scene.png", 64, 64)
    (path,) = predict(bundle.folder, scene, tmp_path / "out", precision="bf16")
    assert np.mean(read_mask(path) == plain_mask(bundle.folder, picture(64, 64)[0] / 255)) > 0.99


def test_an_online_model_sees_a_frame_whole(bundle, tmp_path):
    (tmp_path / "weights.safetensors").symlink_to(bundle.weights)
    Bundle(**vars(bundle) | {"folder": tmp_path, "setting": "online"}).write()
    (path,) = predict(tmp_path, save(tmp_path / "f.png", 75, 75), tmp_path / "o", precision="fp32")
    expected = plain_mask(bundle.folder, picture(75, 75)[0] / 255, side=75)
    assert np.mean(read_mask(path) == expected) > 0.999


def test_control_points_and_world_files_are_kept(bundle, tmp_path):
    points = [GroundControlPoint(y, x, 39 + x / 1e5, -6 - y / 1e5) for y in (0, 9) for x in (0, 9)]
    write_tiff(tmp_path / "a.tif", picture(9, 9)[0], transform=None, crs="EPSG:4326", gcps=points)
    save(tmp_path / "b.tif").with_suffix(".tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    save(tmp_path / "c.tif")
    a, b, c = predict(bundle.folder, tmp_path, tmp_path / "out")
    with rasterio.open(a) as by_points, rasterio.open(b) as by_file:
        assert [point.x for point in by_points.gcps[0]] == [point.x for point in points]
        assert by_points.gcps[1] == "EPSG:4326"
        assert tuple(by_file.transform)[:6] == (2, 0, 100, 0, -2, 200)
    assert c.suffix == ".png"


def test_a_folder_keeps_its_tree_and_may_hold_its_own_masks(bundle, tmp_path):
    for name in ("a.jpg", "[b] {x}/a.png"):
        save(tmp_path / name)
    for _ in range(2):
        predict(bundle.folder, tmp_path, tmp_path / "masks")
        assert names(tmp_path / "masks") == ["[b] {x}/a.png", "a.png"]


@pytest.mark.parametrize(
    ("scenes", "options", "message"),
    [
        (["a.png", "a.jpg"], {}, "would both be written"),
        (["x/a.png", "y/a.png"], {}, "would both be written"),
        (["out/a.png"], {}, "would overwrite the scene"),
        (["a.jpg", "out/a.png"], {}, "would overwrite the scene"),
        (["a.png"], {"domain": "twon"}, "Did you mean 'town'"),
        (["a.png"], {"overlap": 32}, "--overlap"),
        (["a.png"], {"window": 0}, "--window"),
        (["a.png"], {"precision": "int8"}, "precision"),
        (["a.png"], {"run": "finetune"}, "is a bundle"),
        ([], {}, "nothing to predict"),
    ],
)
def test_mistakes_are_refused_before_any_work(bundle, tmp_path, scenes, options, message):
    paths = [save(tmp_path / name) for name in scenes]
    with pytest.raises(InputError, match=message):
        predict(bundle.folder, paths, tmp_path / "out", **options)
    assert names(tmp_path) == sorted(scenes)


@pytest.mark.parametrize(
    ("image", "message"),
    [(np.ones((9, 9, 3), np.uint16), "uint16"), (np.ones((9, 9, 1), np.uint8), "1 bands")],
)
def test_a_scene_unlike_the_domain_is_refused(bundle, tmp_path, image, message):
    with pytest.raises(InputError, match=message):
        predict(bundle.folder, write_tiff(tmp_path / "a.tif", image), tmp_path / "out")


def test_a_damaged_scene_leaves_no_mask_and_stops_no_other(bundle, tmp_path):
    cut = write_tiff(tmp_path / "a.tif", picture(90, 90)[0])
    cut.write_bytes(cut.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"1 of 2 scenes failed:\n.*a\.tif"):
        predict(bundle.folder, [cut, save(tmp_path / "b.png")], tmp_path / "out")
    assert names(tmp_path / "out") == ["b.png"]


def test_a_write_that_fails_leaves_the_earlier_mask(bundle, tmp_path):
    scene = write_tiff(tmp_path / "a.tif", picture(200, 200)[0])
    (path,) = predict(bundle.folder, scene, tmp_path / "out")
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) - 200, limits[1]))
    try:
        with pytest.raises(RunError, match="cannot be written"):
            predict(bundle.folder, scene, tmp_path / "out", overlap=0.5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (names(tmp_path / "out"), path.read_bytes()) == (["a.tif"], earlier)


def test_a_tall_scene_is_never_held_whole(bundle, tmp_path, cramped):
    scene = write_tiff(tmp_path / "a.tif", np.zeros((24_000, 200, 3), np.uint8), nodata=0)
    model = segmenter.Segmenter(
        segmenter.Recipe(bundle.blueprint, bundle.classes, 32, 0, False),
        bundle.weights.read_bytes(),
    )
    file = File(str(scene), 0, "", read_header(str(scene)))
    task = tasks.SceneTask(file, (tasks.Piece(file, Path("m.tif")),))
    model.slider_of(None)  # which loads the weights
    tracemalloc.start()
    try:
        assert model.attempt(task, segmenter.Writing(str(tmp_path)), lambda pixels: None) == []
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 24_000 * 200


@pytest.mark.parametrize("rows", [1, 7, 100])
@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_polygons_are_the_masks_regions_however_it_is_cut(tmp_path, monkeypatch, rows, suffix):
    mask = np.random.default_rng(0).choice(
        np.uint8([0, 1, 2, 255]), (30, 25), p=[0.2, 0.6, 0.1, 0.1]
    )
    path = write_tiff(tmp_path / "scene.tif", mask[..., None])
    scene, classes = File(str(path), 0, "", read_header(str(path))), ["background", 'a"', "b"]
    write_mask(tmp_path / f"m{suffix}", scene, classes, [(scene.header.whole, mask)])
    monkeypatch.setattr(polygons, "_STRIP_PIXELS", 25 * rows)
    polygons.write_polygons(tmp_path / "m.geojson", tmp_path / f"m{suffix}", classes)

    found = json.loads((tmp_path / "m.geojson").read_text())["features"]
    assert len(found) == len(list(features.shapes(mask, (mask == 1) | (mask == 2))))
    shapes, place = [], {"transform": PLACE["transform"]} if suffix == ".tif" else {}
    for feature in found:
        geometry, value = feature["geometry"], feature["properties"]["value"]
        assert feature["properties"]["class"] == classes[value]
        assert shapely.geometry.shape(geometry).exterior.is_ccw
        geometry = warp.transform_geom("EPSG:4326", PLACE["crs"], geometry) if place else geometry
        shapes.append((geometry, value))
    assert np.array_equal(features.rasterize(shapes, mask.shape, **place), mask * (mask != 255))


@pytest.mark.long
def test_ray_writes_what_this_process_does(bundle, tmp_path, cluster):
    for seed in range(3):
        save(tmp_path / "in" / f"{seed}.png", seed=seed)
    cut = save(tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:500])
    options = {"precision": "fp32", "polygons": True}
    here = predict(bundle.folder, tmp_path / "in", tmp_path / "here", **options)
    with pytest.raises(InputError, match=r"1 of 4 scenes failed:\n.*cut\.png"):
        predict(bundle.folder, [tmp_path / "in", cut], tmp_path / "ray", address="local", **options)
    assert names(tmp_path / "ray") == names(tmp_path / "here")
    for path in here:
        assert np.mean(read_mask(path) == read_mask(tmp_path / "ray" / path.name)) > 0.999
