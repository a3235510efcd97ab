import pytest

from domains.discovery import folders
from domains.errors import InputError
from tests.domains.making import fill, fill_splits, noise, save, splits_of


def pairs(groups):
    assert not any(g.lone_images or g.lone_masks or g.ambiguous for g in groups.values())
    return {(split, *pair[1:3]) for split, group in groups.items() for pair in group.pairs}


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/{}.png", "masks/{}.png", None),
        ("Images/a/{}.JPG", "Labels/a/{}.PNG", None),
        ("tile 1/images/{}.jpg", "tile 1/masks/{}.png", None),
        ("train/img/{}.tif", "train/gt/{}.tif", "train"),
        ("img_dir/val/{}.jpg", "ann_dir/val/{}.png", "val"),
        ("images/validation/{}.jpg", "annotations/validation/{}.png", "val"),
        ("test_images/{}.png", "test_masks/{}.png", "test"),
        ("train/{}.png", "trainannot/{}.png", "train"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", None),
        ("images/{}.tif", "ground_truth/{}.tif", None),
        ("{}.png", "masks/{}.png", None),
        ("{}.png", "{}_mask.png", None),
        ("images/{}.png", "images/{}-label.png", None),
        ("{}_sat.jpg", "{}_mask.png", None),
        ("images/image_{}.jpg", "masks/label_{}.jpg", None),
        ("images/img{}.jpg", "masks/mask{}.png", None),
        ("images/image_{}.jpg", "masks/image_{}_mask.png", None),
        ("images/{}_rgb.png", "masks/{}.png", None),
        ("{}/image.png", "{}/mask.png", None),
        ("images/v1.{}.png", "masks/v1.{}.png", None),
        ("images/K\u00f6ln {}.png", "masks/Ko\u0308ln {}.png", None),
        ("images/{}.tif", "labels/{}.geojson", None),
    ],
)
def test_usual_layouts_pair(image, mask, split):
    expected = {(split, image.format(n), mask.format(n)) for n in (1, 10, 11, 2)}
    paths = [path for _, *both in expected for path in both]
    assert pairs(folders.by_names([*paths, "Thumbs.db", "notes.txt"])) == expected


@pytest.mark.parametrize(
    ("image", "mask", "images", "masks", "split"),
    [
        ("ortho/{}_a.tif", "truth/b_{}.png", "ortho/*_a.tif", "truth/b_*.png", None),
        ("A/val/x/{}.jpg", "B/val/x/{}.png", "A/**/*", "B/**/*", "val"),
        ("train/A/{}.jpg", "train/B/{}.png", "*/A/*.jpg", "*/B/*.png", "train"),
        ("{}.png", "{}_v2.png", "*.png", "*_v2.png", None),
        ("A/{}.jpg", "B/{}_mask.png", "A", "B", None),
        ("train/A/{}.jpg", "train/B/{}.png", "*/A", "*/B", "train"),
        ("train/A/{}.tif", "gis/all.gpkg", "**/*.tif", "gis/all.gpkg", "train"),
    ],
)
def test_patterns_pair_on_their_wildcards(image, mask, images, masks, split):
    expected = {(split, image.format(n), mask.format(n)) for n in (1, 10, 2)}
    paths = sorted({path for _, *both in expected for path in both})
    assert pairs(folders.by_patterns(paths, images, masks)) == expected


def test_every_unpaired_and_ambiguous_file_is_named(tmp_path):
    fill(tmp_path, 6)
    for path in ("images/lone.png", "masks/orphan.png", "images/1.jpg", "masks/2_mask.png"):
        save(tmp_path / path, noise(0))
    with pytest.raises(InputError) as refusal:
        splits_of(tmp_path)
    for words in (
        "lone.png has no mask",
        "orphan.png has no image",
        "1.jpg, ",
        "2_mask.png has no",
    ):
        assert words in str(refusal.value)


def test_hidden_files_previews_and_link_loops_are_passed_over(tmp_path):
    before = splits_of(fill_splits(tmp_path))
    for path in ("overview.png", "train/images/.ipynb_checkpoints/0.png", "__MACOSX/train/0.png"):
        save(tmp_path / path, noise(0))
    (tmp_path / "train/images/again").symlink_to(tmp_path)
    for name, split in splits_of(tmp_path).items():
        assert split.scenes == before[name].scenes
        assert split.notes[0].endswith("are not read: overview.png.")


def test_scenes_beside_split_folders_are_refused(tmp_path):
    fill(fill_splits(tmp_path), 1, first=50)
    with pytest.raises(InputError, match=r"50\.png is in no split folder"):
        splits_of(tmp_path)


def test_test_images_without_masks_are_no_split(tmp_path):
    save(fill(tmp_path / "train", 5).parent / "test/images/a.png", noise(9))
    assert list(splits_of(tmp_path)) == ["train", "val"]


def test_missing_and_empty_folders_get_their_fix(tmp_path):
    with pytest.raises(InputError, match=r"does not exist\. Set `path`"):
        splits_of(tmp_path / "absent")
    with pytest.raises(InputError, match="has no images"):
        splits_of(tmp_path)
    with pytest.raises(InputError, match="no training scenes"):
        splits_of(fill(tmp_path / "val", 2).parent)
