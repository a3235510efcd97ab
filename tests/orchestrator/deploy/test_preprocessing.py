"""A new scene is read as a domain that it fits was read, or else refused."""

import hashlib
import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from rasterio.transform import Affine

from domains.discovery.splits import find_splits
from domains.errors import InputError
from domains.patches.cutting import write_patches
from domains.readers.headers import File
from domains.readers.rasters import read_header
from domains.settings import Cut, Domain
from orchestrator import Experiment, load_results
from orchestrator.bundles.learned import open_learned
from orchestrator.deploy.evaluating import evaluate
from orchestrator.deploy.predicting import predict
from orchestrator.deploy.preprocessing import Given, choose_preprocessing
from orchestrator.execution.scorable import say_shifts
from orchestrator.planning.planner import Planner
from orchestrator.stages import ancestry
from orchestrator.store import Store
from orchestrator.store.bundle import LearnedDomain
from tests import tiny
from tests.orchestrator.deploy.conftest import ODD_NAME, run_here
from tests.orchestrator.deploy.plain import PLACE, picture, plain_mask, read_mask, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB, BGR = ("red", "green", "blue"), ("blue", "green", "red")
IMAGE, TRUTH = picture(72, 96, seed=9)
DEEP = IMAGE[..., ::-1].astype(np.uint16) * 16 + 100
RNG = np.random.default_rng(0)
DECIBELS = RNG.normal(-11, 6, (72, 96, 2)).astype(np.float32)  # a town, whose brightest pass 0 dB
LINEAR = 10 ** (DECIBELS / 10)


def scene(path, image=IMAGE, metres=None, **profile):
    if metres:
        profile["transform"] = Affine(metres, 0, 530_000, 0, -metres, 9_320_000)
    if path.suffix == ".png":
        Image.fromarray(image).save(path)
    else:
        write_tiff(path, image, **profile)
    return File(str(path), 0, "", read_header(str(path)))


def labelled(folder, image, mask=TRUTH, name="a", **profile):
    for role in ("images", "masks"):
        (folder / role).mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask).save(folder / f"masks/{name}.png")
    write_tiff(folder / f"images/{name}.tif", image, **profile)
    return folder


def learn(folder, image, settings=None, **profile):
    """The domain that preparing this one training scene records."""
    labelled(folder / "train", image, **profile)
    labelled(folder / "val", image[::-1], **profile)
    domain = Domain(name="learned", path=folder, **settings or {})
    split = find_splits(domain, ["a", "b"], data_seed=0)["train"]
    facts = write_patches(split, Cut(size=16, stride=16), folder / "patches", threads=1)
    stretched = facts["range"] if image.dtype != np.uint8 else None
    known = facts["profile"] | {"digests": {}, "blocks": {}}
    return LearnedDomain(name=domain.name, bands=domain.bands, range=stretched, **known)


def choose(file, *domains, count=3, **given):
    return choose_preprocessing([file], domains, count, Given(**given))[0]


def with_domains(bundle, folder, *domains):
    folder.mkdir()
    (folder / "weights.safetensors").symlink_to(bundle.weights)
    replace(bundle, folder=folder, domains=domains).write()
    return folder


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32737", Affine(0.5, 0, 5e5, 0, -0.5, 9e6), 0.5),
        ("EPSG:32737", Affine(0.3, 0.4, 5e5, 0.4, -0.3, 9e6), 0.5),
        ("EPSG:2263", Affine(2, 0, 1e6, 0, -2, 2e5), 0.6096),  # in feet
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738), 0.5),  # at 60° north
        ("EPSG:4326", Affine(2e-5, 0, 10, 0, -1e-5, 60), 1.114),  # square, at 60° north
        ("EPSG:4326", Affine(1, 0, 5e5, 0, -1, 9e6), None),
        (None, Affine(0.5, 0, 5e5, 0, -0.5, 9e6), None),
    ],
)
def test_ground_resolution_is_in_metres(tmp_path, crs, transform, metres):
    found = scene(tmp_path / "a.tif", crs=crs, transform=transform).header.resolution
    assert found == (metres and pytest.approx(metres, rel=0.005))


def test_a_bundle_records_what_its_domains_were_like(bundle):
    deep, town = bundle.domains
    assert (deep.dtype, town.dtype, town.resolution, town.colours) == ("uint16", "uint8", None, RGB)
    assert deep.resolution == pytest.approx([math.sqrt(0.26)] * 2)
    pixels = np.concatenate([picture(140, 150, seed)[0].reshape(-1, 3) for seed in (0, 1)])
    np.testing.assert_allclose(town.values, np.percentile(pixels, [0.5, 50, 99.5], 0).T, atol=5)


def test_a_scene_is_resampled_to_the_learned_resolution(bundle, tmp_path):
    """The domain was halved, so a scene whose pixels are twice as wide goes in as it is."""
    coarse = PLACE["transform"] @ Affine.scale(2)
    path = write_tiff(tmp_path / "a.tif", DEEP, transform=coarse)
    (mask,) = predict(bundle.folder, path, tmp_path / "out", precision="fp32")
    low, high = np.transpose(bundle.domains[0].range)
    expected = plain_mask(bundle.folder, np.clip((DEEP[..., ::-1] - low) / (high - low), 0, 1))
    assert np.mean(read_mask(mask) == expected) > 0.999

    (halved,) = predict(bundle.folder, path, tmp_path / "half", scale=0.5, precision="fp32")
    learned = write_tiff(tmp_path / "b.tif", DEEP)
    (same,) = predict(bundle.folder, learned, tmp_path / "out", precision="fp32")
    assert np.array_equal(read_mask(halved), read_mask(same))
    assert not np.array_equal(read_mask(halved), read_mask(mask))


FINE = LearnedDomain(name="fine", resolution=(0.2, 0.3), scale=0.5)
COARSE = LearnedDomain(name="coarse", resolution=(2, 2))
PHOTOS = LearnedDomain(name="photos")


@pytest.mark.parametrize(
    ("domains", "metres", "given", "outcome"),
    [
        ([FINE, COARSE], 0.25, {}, 0.5),
        ([FINE, COARSE], 2.04, {}, 1),
        ([FINE, COARSE], 0.6, {}, 1),
        ([FINE, COARSE], 0.1, {}, 0.25),
        ([FINE, COARSE], 6, {}, 3),
        ([FINE, PHOTOS], 0.3, {}, 0.5),
        ([COARSE, PHOTOS], None, {}, 1),
        ([FINE, COARSE], None, {"scale": 2}, 2),
        ([FINE, COARSE], None, {}, "'fine', 'coarse', whose scales differ.*--domain.*--scale"),
        ([FINE, PHOTOS], 1.2, {}, "--domain"),
        ([PHOTOS, LearnedDomain(name="b", bands=(3, 2, 1))], None, {"scale": 1}, "--domain"),
        ([FINE], 30, {}, "pixels of 30 m.*--scale"),
    ],
)
def test_the_scale_is_settled_or_asked_for(tmp_path, domains, metres, given, outcome):
    file = scene(tmp_path / ("a.tif" if metres else "a.png"), metres=metres)
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            choose(file, *domains, **given)
    else:
        assert choose(file, *domains, **given).scale == outcome


@pytest.mark.parametrize(
    ("name", "learned", "given", "assumed"),
    [
        ("a.png", (0.3, 0.5), {}, "'d' (0.3 to 0.5 m a pixel) for 1 scene, since there is no geo"),
        ("a.png", None, {}, "'d' for 1 scene, since there is no georeferencing"),
        ("a.tif", None, {}, "'d' for 1 scene, since that is not recorded"),
        ("a.tif", (0.3, 0.5), {}, None),
        ("a.png", (0.3, 0.5), {"scale": 1}, None),
    ],
)
def test_a_resolution_that_is_assumed_is_said(tmp_path, capsys, name, learned, given, assumed):
    choose(scene(tmp_path / name, metres=1), LearnedDomain(name="d", resolution=learned), **given)
    said = capsys.readouterr().err
    assert f"Assuming the resolution of {assumed}" in said if assumed else "Assuming" not in said


def test_predict_asks_for_a_domain_and_takes_one(bundle, tmp_path):
    model = with_domains(bundle, tmp_path / "model", PHOTOS, FINE)
    path = scene(tmp_path / "a.png").path
    with pytest.raises(InputError, match="--domain"):
        predict(model, path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (mask,) = predict(model, path, tmp_path / "out", domain="photos", precision="fp32")
    assert np.mean(read_mask(mask) == plain_mask(bundle.folder, IMAGE / 255)) > 0.999


@pytest.mark.parametrize(
    ("learned", "settings", "new", "message"),
    [
        (DECIBELS, {}, LINEAR, "has values"),
        (DECIBELS - 12, {}, LINEAR, "has values"),
        (DECIBELS, {"range": [-30, 10]}, LINEAR, "has values"),
        (LINEAR, {}, DECIBELS, "has values"),
        (DEEP, {}, DEEP * 16, "has values"),
        (DEEP, {}, DEEP // 16, "has values"),
        (DEEP, {}, DEEP + 1500, "has values that are offset"),
        (DEEP + 1500, {}, DEEP, "has values that are offset"),
        (
            np.where(RNG.random((72, 96, 1)) < 0.05, 9, DEEP),
            {},
            DEEP // 16,
            "has values",
        ),  # shadows
        (DEEP, {"range": [0, 65535]}, DEEP * 16, "has values"),
        (DEEP.astype(np.float32), {"range": [0, 1e4]}, DEEP / np.float32(1e4), "has values"),
        (DEEP, {}, DEEP / np.float32(1e4), "holds float32"),
        (DEEP, {}, DEEP.astype(np.float32), "holds float32"),
        (DEEP, {}, IMAGE, "holds uint8"),
        (IMAGE, {}, IMAGE // 128, "has values"),
    ],
)
def test_other_units_are_refused(tmp_path, learned, settings, new, message):
    domain, file = learn(tmp_path, learned, settings), scene(tmp_path / "new.tif", new)
    with pytest.raises(InputError, match=rf"new\.tif {message}.*--accept-values"):
        choose(file, domain, count=new.shape[2])
    accepted = choose(file, domain, count=new.shape[2], accept_values=True)
    assert accepted.imagery.range == domain.range


@pytest.mark.parametrize(
    ("learned", "settings", "new"),
    [
        (DECIBELS, {}, DECIBELS + 5),
        (DECIBELS, {}, DECIBELS / 6 - 20),  # calm water
        (LINEAR, {}, LINEAR / 10),
        (DEEP, {}, DEEP * 2),
        (DEEP, {}, DEEP // 3),
        (DEEP, {}, DEEP + 300),
        (DEEP, {}, DEEP + np.uint16([1500, 900, 400])),  # haze
        (DEEP, {}, DEEP.astype(np.int16)),
        (DEEP, {}, np.pad(DEEP[:9, :9], ((0, 63), (0, 87), (0, 0)))),  # an untagged collar
        (DEEP, {}, DEEP * 0),
        (DEEP, {"range": [0, 300]}, DEEP),
        (IMAGE // 6, {}, IMAGE // 4 + 190),
        (IMAGE, {}, IMAGE // 6),
    ],
)
def test_the_same_units_are_accepted(tmp_path, learned, settings, new):
    domain, file = learn(tmp_path, learned, settings), scene(tmp_path / "new.tif", new)
    assert choose(file, domain, count=new.shape[2]).imagery.range == domain.range


def test_one_black_tile_stops_no_folder_of_8_bit_scenes(tmp_path):
    files = [scene(tmp_path / "a.png", IMAGE // 128), scene(tmp_path / "b.png")]
    assert len(choose_preprocessing(files, [learn(tmp_path / "d", IMAGE)], 3, Given())) == 2


def test_values_settle_the_domain_of_each_scene(tmp_path):
    domains = [learn(tmp_path / "a", DECIBELS), learn(tmp_path / "b", LINEAR)]
    files = [scene(tmp_path / "a.tif", LINEAR), scene(tmp_path / "b.tif", DECIBELS)]
    chosen = choose_preprocessing(files, domains, 2, Given())
    assert [each.imagery.range for each in chosen] == [domains[1].range, domains[0].range]


def tagged(*colours):
    return {"colours": colours}


def described(*words):
    return {"descriptions": words}


@pytest.mark.parametrize(
    ("learned", "new", "outcome"),
    [
        (tagged(*RGB), tagged(*BGR), (3, 2, 1)),
        (tagged(*BGR), tagged(*RGB), (3, 2, 1)),
        (tagged(*BGR), tagged(*BGR), None),
        (tagged(*RGB), described("Blue", "Green", "Red"), (3, 2, 1)),
        (tagged(*RGB), tagged(*BGR, "nir"), (3, 2, 1)),
        (tagged(*RGB, "undefined"), tagged(*BGR, "nir"), (3, 2, 1, 4)),
        (described("VV", "VH"), described("vh", "vv"), (2, 1)),
        (described("Band 1", "Band 2"), described("Band 2", "Band 1"), None),
        (described("", "", ""), tagged(*RGB), None),
        (tagged(*RGB), described("NIR", "Red", "Green"), "tagged nir, red, green.*--bands"),
        (described("", "", ""), tagged(*BGR), "colours are not known.*--bands"),
    ],
)
def test_band_tags_are_followed(tmp_path, learned, new, outcome):
    count, stored = (len(*tags.values()) for tags in (learned, new))
    image = np.dstack([DEEP, DEEP])
    domain = learn(tmp_path, image[..., :count], **learned)
    file = scene(tmp_path / "new.tif", image[..., :stored], **new)
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            choose(file, domain, count=count)
        assert choose(file, domain, bands=(2, 3, 1)).imagery.bands == (2, 3, 1)
    else:
        assert choose(file, domain, count=count).imagery.bands == outcome


@pytest.mark.parametrize(
    ("descriptions", "colours"),
    [
        ("Blue (490 nm)|Green (560 nm)|Red (665 nm)", BGR),
        ("Band 2 - Blue|B03_green|RedBand", BGR),
        ("Band 1 (Blue)|Band 2: Green, 0.53-0.59 µm|Surface reflectance of the red band", BGR),
        ("B2, central wavelength 490 nm|Band 3 (0.56 Micrometers)|630-690nm", BGR),
        ("B (490 nm)|G|band_r", BGR),
        ("Coastal Blue|Vegetation Red Edge|Near-Infrared (NIR)", ("coastal", "rededge", "nir")),
        ("Thermal infra-red|Green I|Red", ("", "", "red")),
        ("Red Edge 1|Red Edge 2|SWIR1", ("", "", "swir")),
        ("B2|B3|filtered", ("", "", "")),
    ],
)
def test_colours_are_read_as_providers_write_them(tmp_path, descriptions, colours):
    file = scene(tmp_path / "a.tif", DEEP, descriptions=descriptions.split("|"))
    assert file.header.colours == colours


def test_a_bands_name_is_kept_without_its_remarks_and_is_never_a_path(tmp_path):
    texts = "B11, central wavelength 1610 nm", "VV (dB)", "/home/me/b4.tif"
    assert scene(tmp_path / "a.tif", DEEP, descriptions=texts).header.descriptions == (
        "b11",
        "vv",
        "",
    )


def test_a_blue_green_red_scene_gets_the_mask_and_score_of_its_twin(bundle, tmp_path):
    rgb = labelled(tmp_path / "rgb", IMAGE)
    bgr = labelled(tmp_path / "bgr", IMAGE[..., ::-1], colours=BGR)
    masks = [predict(bundle.folder, f / "images", tmp_path / f"{f.name}-out") for f in (rgb, bgr)]
    assert np.array_equal(read_mask(masks[0][0]), read_mask(masks[1][0]))
    assert evaluate(bundle.folder, bgr).confusion == evaluate(bundle.folder, rgb).confusion


def test_a_files_domain_in_another_order_is_refused(project, bundle, tmp_path):
    bgr = labelled(tmp_path / "test", IMAGE[..., ::-1], colours=BGR).parent
    file, moved = project / "experiment.yaml", f"domains.town.path={bgr}"
    with pytest.raises(InputError, match=r"a\.tif has bands blue, green, red, but the learned"):
        evaluate(bundle.folder, file, [moved], domain="town")
    settled = evaluate(bundle.folder, file, [moved, "domains.town.bands=[3,2,1]"], domain="town")
    assert settled.confusion == evaluate(bundle.folder, bgr).confusion


def test_a_learned_domains_own_scenes_are_not_read_against_their_tags(bundle, tmp_path):
    bgr = labelled(tmp_path / "bgr", IMAGE[..., ::-1], colours=BGR)
    digest = hashlib.sha256((bgr / "images/a.tif").read_bytes()).hexdigest()[:16]
    own = bundle.domains[1].model_copy(update={"digests": {"test": (digest,)}})
    model = with_domains(bundle, tmp_path / "model", own)
    assert evaluate(model, bgr).confusion == evaluate(bundle.folder, bgr).confusion


def test_evaluate_reads_each_scene_as_predict_does(bundle, tmp_path):
    coarse = {"transform": PLACE["transform"] @ Affine.scale(2)}
    labelled(tmp_path / "both", DEEP, name="a")
    labelled(tmp_path / "both", DEEP[::-1], TRUTH[::-1], name="b", **coarse)
    labelled(tmp_path / "a", DEEP)
    labelled(tmp_path / "b", DEEP[::-1], TRUTH[::-1])
    stated = ["bands=[3, 2, 1]", f"range={json.dumps(bundle.domains[0].range)}"]
    apart = [
        evaluate(bundle.folder, tmp_path / name, [*stated, f"scale={scale}"], limit=False).confusion
        for name, scale in [("a", 0.5), ("b", 1)]
    ]
    together = evaluate(bundle.folder, tmp_path / "both", limit=False)
    assert (together.confusion, together.scenes) == (np.add(*apart).tolist(), 2)


@pytest.mark.parametrize("image", [DEEP * 16, DEEP / np.float32(1e4)])
def test_evaluate_refuses_other_units_unless_they_are_stated(bundle, tmp_path, image):
    labelled(tmp_path, image)
    with pytest.raises(InputError, match="--accept-values"):
        evaluate(bundle.folder, tmp_path)
    units = np.multiply(bundle.domains[0].range, image.max() / DEEP.max()).tolist()
    stated = evaluate(bundle.folder, tmp_path, [f"range={units}"], domain=ODD_NAME)
    assert stated.score > evaluate(bundle.folder, tmp_path, accept_values=True).score


def test_a_learned_folder_gets_its_matrix_cell_under_any_name(project, bundle, tmp_path):
    cell = load_results(project / "out")[0].matrix[-1][0]
    moved = shutil.copytree(project / "deep", tmp_path / "moved")
    for model in (project / "out", bundle.folder):
        for folder in (project / "deep", moved, moved / "test"):
            assert evaluate(model, folder).score == cell


def test_a_learned_folder_keeps_its_labels_its_scale_and_its_held_out_scenes(project, tmp_path):
    for seed in range(12):
        labelled(tmp_path / f"flat{seed % 2}", *picture(48, 48, seed), name=str(seed))
    inverted = "{name: a, path: flat0, scale: 2, labels: {0: roof, 1: ground}}"
    file = shutil.copy(project / "experiment.yaml", tmp_path)
    run_here(file, tmp_path / "out", f"domains=[{inverted}, {{name: b, path: flat1}}]")
    moved = shutil.copytree(tmp_path / "flat0", tmp_path / "moved")
    cell = load_results(tmp_path / "out")[0].matrix[-1][0]
    with open_learned(tmp_path / "out", None) as run:
        exported = with_domains(run, tmp_path / "bundle", *run.domains)
    for model, folder in [(tmp_path / "out", tmp_path / "flat0"), (exported, moved)]:
        scored = evaluate(model, folder)
        assert (scored.split, scored.score) == ("test", cell)
        as_other = evaluate(model, folder, domain="b")
        assert (
            as_other.confusion == evaluate(model, folder, ["scale=1"]).confusion != scored.confusion
        )


def test_a_shift_between_a_domains_splits_is_said(tmp_path, capsys):
    for name, image in {"train": DEEP, "val": DEEP[::-1], "test": DEEP * 4}.items():
        labelled(tmp_path / "a" / name, image)
    settings = {"domains": [{"name": "a", "path": "a"}], "method": "finetune", "train__epochs": 1}
    run_here(file := tiny.write_experiment(tmp_path / "e.yaml", **settings), tmp_path / "out")
    experiment = Experiment.load(file)
    goals = Planner(experiment).plan(experiment.config).goals
    read = [stage for stage in ancestry(goals) if stage.kind == "prepare"]
    say_shifts(Store(tmp_path / "out"), read, goals)
    (said,) = capsys.readouterr().err.splitlines()
    assert said.startswith("a test: most values of a band lie outside those of a train")
    for data, split in [(tmp_path / "a", "test"), (file, "test"), (file, "val")]:
        evaluate(tmp_path / "out", data, split=split)
        assert ("outside those learned" in capsys.readouterr().err) == (split == "test")


@pytest.fixture
def unrecorded(project, tmp_path):
    """The output folder as keepseg 0.1 left it, with no profile in any stage's facts."""
    store = Store(shutil.copytree(project / "out", tmp_path / "out"))
    for key in store.keys():  # noqa: SIM118
        marker = store.finished(key)
        marker["facts"].pop("profile", None)
        store.volume.write_json(f"markers/{key}.json", marker)
    return tmp_path / "out"


def test_an_older_run_is_profiled_from_its_files_and_patches(unrecorded, bundle):
    deep, town = bundle.domains
    with open_learned(unrecorded, None) as run:
        assert run.domains == (deep, town.model_copy(update={"values": ()}))


def test_an_older_run_whose_files_have_gone_still_predicts(project, unrecorded, bundle, tmp_path):
    (record,) = (unrecorded / "runs").iterdir()
    record.write_text(record.read_text().replace(str(project), str(tmp_path / "gone")))
    with open_learned(unrecorded, None) as run:
        deep = run.domains[0]
    assert (deep.resolution, deep.values) == (None, bundle.domains[0].values)
    for name, image in [("a.tif", DEEP), ("b.png", IMAGE)]:
        path = scene(tmp_path / name, image).path
        (old,), (new,) = (
            predict(m, path, tmp_path / m.name / "m") for m in (unrecorded, bundle.folder)
        )
        assert np.array_equal(read_mask(old), read_mask(new))


@pytest.mark.parametrize("image", [DEEP / np.float32(1e4), DEEP * 16, IMAGE])
def test_an_older_bundle_judges_values_by_its_range(tmp_path, image):
    older = LearnedDomain(name="older", range=[(0, 10_000)])
    assert choose(scene(tmp_path / "a.tif", DEEP), older).imagery.range == older.range
    with pytest.raises(InputError, match="--accept-values"):
        choose(scene(tmp_path / "b.tif", image), older)
