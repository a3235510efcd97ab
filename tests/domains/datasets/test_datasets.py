"""Each dataset, on tiny files in the layout of its download."""

import json

import numpy as np
import pytest
import yaml

from domains.datasets import DATASETS
from domains.errors import InputError
from domains.inspection.finding import find_domains
from domains.settings import Domain
from domains.simulators import CITYSCAPES
from domains.simulators.carla.tags import tag_table
from tests.domains.making import TWO, frames_of, noise, save, splits_of
from tests.shared import ROOT

LAND = ("building", "road", "car", "forest", "grassland", "water", "agriculture", "barren")
WHITE, BLUE, CYAN, GREEN = (255, 255, 255), (0, 0, 255), (0, 255, 255), (0, 255, 0)
YELLOW, RED, BLACK, MAGENTA = (255, 255, 0), (255, 0, 0), (0, 0, 0), (255, 0, 255)
ISPRS = {
    WHITE: "road",
    BLUE: "building",
    CYAN: "grassland",
    GREEN: "forest",
    YELLOW: "car",
    RED: None,
}
LABEL_IDS = dict(zip((7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33), CITYSCAPES, strict=True))
LABEL_IDS = dict.fromkeys(range(35)) | LABEL_IDS
TRAIN_IDS = dict(enumerate(CITYSCAPES)) | {255: None}
GID_5 = {0: None, 1: "building", 2: "agriculture", 3: "forest", 4: "grassland", 5: "water"}

TILES = ["2_10", "3_11", "6_7", "7_12", "2_13"]
AREAS = ["1", "3", "11", "37", "2"]
NUMBERS = ["1", "2", "3", "4", "5"]
GAOFEN = "GF2_PMS1__L1A000106445{n}-MSS1"
CITY = "{split}/ulm/ulm_00000{n}_000019"

# format, variant, scenes (the last is held out), image, mask, {mask value: class}
# fmt: off
CASES = [
    ("potsdam", None, TILES, "2_Ortho_RGB/2_Ortho_RGB/top_potsdam_{n}_RGB.tif",
     "top_potsdam_{n}_label.tif", ISPRS | {(252, 255, 0): "car", (9, 20, 240): "building"}),
    ("potsdam", "eroded", TILES, "3_Ortho_IRRG/top_potsdam_{n}_IRRG.tif",
     "5_Labels_all_noBoundary/top_potsdam_{n}_label_noBoundary.tif", ISPRS | {BLACK: None}),
    ("vaihingen", None, AREAS, "top/top_mosaic_09cm_area{n}.tif",
     "top_mosaic_09cm_area{n}.tif", ISPRS),
    ("vaihingen", "eroded", AREAS, "top/top_mosaic_09cm_area{n}.tif",
     "eroded/top_mosaic_09cm_area{n}_noBoundary.tif", ISPRS | {BLACK: None}),
    ("loveda", None, NUMBERS, "{Split}/Urban/images_png/{n}.png", "{Split}/Urban/masks_png/{n}.png",
     {0: None, 1: None, 2: "building", 3: "road", 4: "water", 5: "barren", 6: "forest",
      7: "agriculture"}),
    ("deepglobe", None, NUMBERS, "train/{n}_sat.jpg", "train/{n}_mask.png",
     {CYAN: "building", YELLOW: "agriculture", MAGENTA: "grassland", GREEN: "forest",
      BLUE: "water", WHITE: "barren", BLACK: None, (3, 250, 251): "building"}),
    ("gid", None, NUMBERS, f"image_RGB/{GAOFEN}.tif", f"label_5classes/{GAOFEN}_label.tif",
     dict(zip((BLACK, RED, GREEN, CYAN, YELLOW, BLUE), GID_5.values(), strict=True))),
    ("gid-5", None, NUMBERS, f"Image__8bit_NirRGB/{GAOFEN}.tif",
     f"GID5/Annotation__index/{GAOFEN}_5label.png", GID_5),
    ("gid-15", None, NUMBERS, f"image_RGB/{GAOFEN}.tif", f"label_15classes/{GAOFEN}_label.tif",
     {(200, 0, 0): "building", (250, 150, 150): "road", (150, 200, 150): "agriculture",
      (150, 150, 250): "forest", (200, 200, 0): "grassland", (0, 150, 200): "water"}),
    ("gid-15", None, NUMBERS, f"GID/img_dir/{{split}}/{GAOFEN}.tif",
     f"GID/ann_dir/{{split}}/{GAOFEN}_15label.png",
     {0: None, 3: "building", 4: "road", 7: "agriculture", 8: "forest", 12: "grassland",
      13: "water"}),
    ("five-billion-pixels", None, NUMBERS, f"Image__8bit_NirRGB/{GAOFEN}.tif",
     f"Annotation__index/{GAOFEN}_24label.png",
     {0: None, 2: "agriculture", 6: "forest", 8: None, 12: "building", 15: "water", 17: "barren",
      21: "road", 24: None}),
    ("cityscapes", None, NUMBERS, f"leftImg8bit/{CITY}_leftImg8bit.png",
     f"gtFine/{CITY}_gtFine_labelIds.png", LABEL_IDS),
    ("idd", None, NUMBERS, "leftImg8bit/{split}/{n}/frame7_leftImg8bit.jpg",
     "gtFine/{split}/{n}/frame7_gtFine_labelcsTrainIds.png", TRAIN_IDS),
    ("bdd100k", None, NUMBERS, "images/10k/{split}/{n}.jpg",
     "labels/sem_seg/masks/{split}/{n}.png", TRAIN_IDS),
    ("bdd100k", None, NUMBERS, "images/10k/{split}/{n}.jpg",
     "seg_maps/labels/{split}/{n}_train_id.png", TRAIN_IDS),
    ("bdd100k", None, NUMBERS, "seg/images/{split}/{n}.jpg",
     "seg/labels/{split}/{n}_train_id.png", TRAIN_IDS),
    ("acdc", None, NUMBERS,
     "rgb_anon_trainvaltest/rgb_anon/fog/{split}/G1/G1_frame_{n}_rgb_anon.png",
     "gt_trainval/gt/fog/{split}/G1/G1_frame_{n}_gt_labelTrainIds.png", TRAIN_IDS),
    ("gta5", None, NUMBERS, "images/0000{n}.png", "labels/0000{n}.png", LABEL_IDS),
    ("viper", None, NUMBERS, "{split}/img/001/001_000{n}0.jpg", "{split}/cls/001/001_000{n}0.png",
     {0: None, 2: "sky", 3: "road", 7: "vegetation", 9: "building", 10: None, 13: "traffic light",
      20: "person", 22: "bicycle", 25: "car", 27: "truck", 29: "train", 31: None}),
    ("carla", "0.9.14", NUMBERS, "rgb/{n}.png", "semantic/{n}.png",
     {(1, 0, 0, 255): "road", (3, 0, 0, 255): "building", (24, 0, 0, 255): "road",
      (22, 0, 0, 255): None}),
    ("carla", "0.9.13", NUMBERS, "CameraRGB/{n}.png", "CameraSeg/{n}.png",
     {(1, 0, 0): "building", (7, 0, 0): "road", (10, 0, 0): "car", (3, 0, 0): None}),
]
# fmt: on


def download(root, case):
    kind, _, scenes, image, mask, legend = case
    values = np.array([list(legend)] * 4, np.uint8)
    for seed, name in enumerate(scenes):
        split = "val" if name == scenes[-1] else "train"
        names = {"n": name, "split": split, "Split": split.title()}
        bands, options = (4, {"photometric": "CMYK"}) if "NirRGB" in image else (3, {})
        save(root / image.format(**names), noise(seed, (4, len(legend), bands)), **options)
        palette = noise(0, (256, 3)) if kind in ("gta5", "viper") else None
        save(root / mask.format(**names), values, palette)
    return root


def first_row(split):
    mask = frames_of(split)[0][0][1]
    return [split.classes[number] if number != 255 else None for number in mask[0]]


def case_of(kind):
    return next(case for case in CASES if case[0] == kind)


def test_every_dataset_has_a_case():
    assert {case[0] for case in CASES} == set(DATASETS) - {"voc", "ade20k"}  # as below


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_download_needs_no_labels(tmp_path, case):
    kind, variant, scenes, image, _, legend = case
    root = download(tmp_path / kind, case)
    classes = LAND if set(legend.values()) <= {*LAND, None} else CITYSCAPES
    splits = splits_of(root, classes, format=kind, variant=variant)
    assert [split.bands for split in splits.values()] == [3, 3, 3]
    assert sum(len(split.scenes) for split in splits.values()) == len(scenes)
    assert first_row(splits["train"]) == list(legend.values())
    if "plit}" in image or scenes is not NUMBERS:
        held_out = image.format(n=scenes[-1], split="val", Split="Val")
        assert [scene.name for scene in splits["test"].scenes] == [held_out]
    buildings = first_row(splits_of(root, TWO, format=kind, variant=variant)["train"])
    assert [name == "building" for name in buildings] == [n == "building" for n in legend.values()]
    if kind != "carla":
        [found], _ = find_domains(root)
        assert found.domain.format == (kind if not kind.startswith("gid") else "gid")


def test_classes_are_matched_by_own_name_then_broader_name_then_background(tmp_path):
    def read(classes, **options):
        return first_row(splits_of(tmp_path, classes, format="potsdam", **options)["train"])[:7]

    download(tmp_path, CASES[1])
    assert read(TWO) == ["background", "building", *["background"] * 4, None]
    own = ["impervious_surfaces", "Buildings", "low vegetation", "tree", "car", "clutter"]
    assert read(own) == [*own, None]
    labels = {"tree": "green", "low vegetation": "green", "#ff0000": "ignore"}
    assert read(["other", "green"], labels=labels) == ["other"] * 2 + ["green"] * 2 + [
        "other",
        None,
        None,
    ]
    with pytest.raises(InputError, match="none of `classes` is a class of this dataset"):
        read(["background", "roofs"])


def test_the_label_set_that_was_read_is_recorded(tmp_path):
    split = splits_of(download(tmp_path, CASES[1]), LAND, format="potsdam")["test"]
    assert split.notes == ("Read as variant 'eroded'.", "Left out of training and scores: clutter.")


def test_infrared_in_a_cmyk_tiff_is_left_out_unconverted(tmp_path):
    case = case_of("five-billion-pixels")
    split = splits_of(download(tmp_path, case), LAND, format="fbp")["test"]
    stored = noise(NUMBERS.index(split.scenes[0].name[-10]), (4, len(case[-1]), 4))
    assert np.array_equal(frames_of(split)[0][0][0], stored[..., 1:])


@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        ("vaihingen", "top/top_mosaic_09cm_area9.tif"),
        ("vaihingen", "dsm/dsm_09cm_matching_area1.tif"),
        ("loveda", "Test/Urban/images_png/9.png"),
        ("deepglobe", "valid/9_sat.jpg"),
        ("cityscapes", "leftImg8bit/test/bonn/bonn_000001_000019_leftImg8bit.png"),
        ("cityscapes", "gtFine/train/ulm/ulm_000001_000019_gtFine_color.png"),
        ("acdc", "rgb_anon/fog/train_ref/G1/G1_frame_1_rgb_ref_anon.png"),
        ("viper", "train/img/001/001_00011.jpg"),
    ],
)
def test_a_downloads_other_files_are_passed_over(tmp_path, kind, extra):
    before = splits_of(download(tmp_path, case_of(kind)), format=kind)
    save(tmp_path / extra, noise(0))
    assert splits_of(tmp_path, format=kind) == before


def test_of_two_copies_of_a_label_the_sound_one_is_read(tmp_path):
    sound = download(tmp_path, CASES[0]) / "5_Labels_for_participants/top_potsdam_2_13_label.tif"
    save(sound, np.full((4, 8, 3), 255, np.uint8))
    assert set(first_row(splits_of(tmp_path, LAND, format="potsdam")["test"])) == {"road"}


def test_only_known_flaws_are_skipped_and_they_are_reported(tmp_path):
    save(download(tmp_path / "a", case_of("gta5")) / "labels/00001.png", noise(0, (5, 5), 9))
    notes = [note for s in splits_of(tmp_path / "a", format="gta5").values() for note in s.notes]
    assert "Skipped as unpaired or ill-sized: images/00001.png." in notes
    (download(tmp_path / "b", case_of("deepglobe")) / "train/2_mask.png").unlink()
    with pytest.raises(InputError, match=r"2_sat\.jpg has no mask"):
        splits_of(tmp_path / "b", format="deepglobe")
    with pytest.raises(InputError, match="in the layout of 'loveda'"):
        splits_of(tmp_path / "b", format="loveda")


def test_patterns_narrow_a_dataset(tmp_path):
    download(tmp_path, case_of("deepglobe"))
    splits = splits_of(tmp_path, format="deepglobe", images="*/1_*", masks="*/1_*")
    assert {scene.name for split in splits.values() for scene in split.scenes} == {
        "train/1_sat.jpg"
    }


def test_idd_polygons_are_painted_in_order(tmp_path):
    def column(label, left, right, **more):
        return {"label": label, "polygon": [[left, 0], [right, 0], [right, 3], [left, 3]], **more}

    objects = [column("road", 0, 7), column("cargroup", 2, 3), column("autorickshaw", 4, 5)]
    objects += [column("sky", 0, 9, deleted=1), column("unheard of", 0, 9)]
    objects += [
        column("non-drivable fallback", 6, 7),
        {"label": "sky", "polygon": [[0, 0], [9, 0]]},
    ]
    save(tmp_path / "leftImg8bit/val/3/7_leftImg8bit.png", noise(0, (4, 10, 3)))
    path = tmp_path / "gtFine/val/3/7_gtFine_polygons.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"imgHeight": 4, "imgWidth": 10, "objects": objects}))
    split = splits_of(tmp_path, CITYSCAPES, ["test"], format="idd")["test"]
    assert first_row(split)[::2] == ["road", "car", None, "terrain", None]
    path.write_text("{}")
    with pytest.raises(InputError, match=r"polygons\.json is not an IDD polygon file"):
        splits_of(tmp_path, CITYSCAPES, ["test"], format="idd")


@pytest.mark.parametrize(("version", "tags"), [("0.9.13", 23), ("0.9.14", 30)])
def test_saved_carla_frames_agree_with_the_live_simulator(tmp_path, version, tags):
    save(tmp_path / "test/rgb/1.png", noise(0, (1, tags, 3)))
    save(tmp_path / "test/semantic/1.png", np.arange(tags, dtype=np.uint8)[None])
    split = splits_of(tmp_path, CITYSCAPES, ["test"], format="carla", variant=version)["test"]
    assert np.array_equal(frames_of(split)[0][0][1][0], tag_table(version)[:tags])


@pytest.mark.parametrize("masks", ["SegmentationClass", "SegmentationClassAug"])
def test_voc_is_tested_on_its_validation_list(tmp_path, masks):
    root = tmp_path / "VOCdevkit/VOC2012"
    for number in range(7):
        save(root / f"JPEGImages/2008_00000{number}.jpg", noise(number, (4, 4, 3)))
    for number in range(6):
        values = np.array([[0, 15, 20, 255]] * 4, np.uint8)
        save(root / f"{masks}/2008_00000{number}.png", values, noise(0, (256, 3)))
    with pytest.raises(InputError, match=r"has no ImageSets/Segmentation/val\.txt"):
        splits_of(tmp_path, ["background", "person"], format="voc")
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/val.txt").write_text("2008_000004\r\n2008_000005\r\n")
    splits = splits_of(tmp_path, ["background", "person", "tv monitor"], format="voc")
    assert [scene.name[-5] for scene in splits["test"].scenes] == ["4", "5"]
    assert len(splits["train"].scenes + splits["val"].scenes) == 4
    assert first_row(splits["test"]) == ["background", "person", "tv monitor", None]


def test_ade20k_has_150_classes_that_its_example_names_in_order(tmp_path):
    for number, split in enumerate(["training"] * 4 + ["validation"]):
        name = f"{split}/ADE_{split[:5]}_0000000{number}"
        save(tmp_path / f"images/{name}.jpg", noise(number, (4, 151, 3)))
        save(tmp_path / f"annotations/{name}.png", np.array([range(151)] * 4, np.uint8))
    classes = yaml.safe_load((ROOT / "examples/new-classes-ade20k.yaml").read_text())["classes"]
    assert first_row(splits_of(tmp_path, classes, format="ade20k")["test"]) == classes
    assert (classes[1], classes[13], classes[150]) == ("wall", "person", "flag")


def test_a_dataset_says_which_classes_may_lie_in_its_background():
    potsdam = Domain(name="a", path="a", format="potsdam")
    assert potsdam.covers(["background", "building", "water", "car"]) == (0, 1, 3)
    assert potsdam.covers(["building", "water", "car"]) == (0, 1, 2)
