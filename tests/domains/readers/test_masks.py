import numpy as np
import pytest
from PIL import Image
from rasterio.transform import Affine

from domains import IGNORE
from domains.errors import InputError
from tests.domains.making import THREE, TWO, UTM, fill, frames_of, noise, read_test, save, splits_of

COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255)], np.uint8)
BY_COLOUR = {"#000000": "background", "#ff0000": "building", "#0000FF": "water"}
BLACK_AND_WHITE = {0: "background", 255: "building"}
TRUTH = noise(1, (3, 4), 3).repeat(8, 0).repeat(8, 1)
BINARY = (TRUTH == 1).astype(np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(name, pixels, classes=THREE, labels=None, **options):
        save(tmp_path / "test/images/a.tif", noise(0), **UTM)
        save(tmp_path / "test/masks" / name, pixels, **options)
        return read_test(tmp_path, classes, labels=labels or {})[1]

    return read


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("a.png", TRUTH, {}),
        ("a.png", TRUTH.astype(np.uint16), {}),
        ("a.png", np.dstack([TRUTH] * 3), {}),
        ("a.png", np.dstack([TRUTH, TRUTH * 0 + 255]), {}),
        ("a.png", TRUTH, {"palette": COLOURS[::-1]}),
        ("a.tif", TRUTH, {"palette": COLOURS[::-1]}),
        ("a.tif", TRUTH.astype(np.float32), {}),
        ("a.tif", TRUTH, {"nodata": 0}),
        (
            "a.png",
            TRUTH.astype(np.uint16) * 256,
            {"labels": {0: TWO[0], 256: TWO[1], 512: "water"}},
        ),
        ("a.tif", TRUTH.astype(np.int16) - 1, {"labels": {-1: TWO[0], 0: TWO[1], 1: "water"}}),
        ("a.png", COLOURS[TRUTH], {"labels": BY_COLOUR}),
        ("a.tif", COLOURS[TRUTH], {"labels": BY_COLOUR}),
        ("a.png", np.dstack([COLOURS[TRUTH], TRUTH * 0 + 128]), {"labels": BY_COLOUR}),
        ("a.png", 2 - TRUTH, {"labels": BY_COLOUR, "palette": COLOURS[::-1]}),
        ("a.jpg", COLOURS[TRUTH], {"labels": BY_COLOUR, "subsampling": 0}),
    ],
)
def test_every_encoding_gives_the_same_classes(read, name, pixels, options):
    assert np.array_equal(read(name, pixels, **options), TRUTH)


@pytest.mark.parametrize("labels", [None, BLACK_AND_WHITE])
@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("a.png", BINARY * 255, {}),
        ("a.png", BINARY.astype(bool), {}),
        ("a.tif", BINARY, {"nbits": 1}),
        ("a.png", np.dstack([BINARY * 255] * 3), {}),
        ("a.jpg", BINARY * 255, {}),
        ("a.jpg", np.dstack([BINARY * 255] * 3), {}),
    ],
)
def test_white_is_the_second_of_two_classes(read, name, pixels, options, labels):
    assert np.array_equal(read(name, pixels, TWO, labels, **options), BINARY)


def test_a_reordered_grey_palette_is_read_by_level_or_refused(read):
    palette = [(255,) * 3, (0,) * 3]
    assert np.array_equal(read("a.png", 1 - BINARY, TWO, BLACK_AND_WHITE, palette=palette), BINARY)
    with pytest.raises(InputError, match="indices and levels give different classes"):
        read("a.png", 1 - BINARY, TWO, palette=palette)


@pytest.mark.parametrize(
    ("name", "pixels", "labels", "words"),
    [
        (
            "a.png",
            np.where(TRUTH, TRUTH, 255).astype(np.uint8),
            None,
            "declares: 255. .*255: ignore",
        ),
        ("a.png", TRUTH.astype(np.uint16) + 256, None, "declares: .*256"),
        ("a.png", COLOURS[TRUTH], None, 'declares: .*"#FF0000"'),
        ("a.png", noise(0, (24, 32)), None, "more.*nearest neighbour"),
        ("a.tif", TRUTH / 2, None, r"declares: 0\.5"),
        ("a.png", np.dstack([COLOURS[TRUTH], BINARY * 255]), BY_COLOUR, "transparent"),
        ("a.tif", noise(0, (24, 32, 5)), None, "5 bands"),
        ("a.jpg", TRUTH, None, "JPEG.*PNG"),
        ("a.jpg", TRUTH * 127, BLACK_AND_WHITE, "declares: 127"),
        ("a.png", TRUTH[:, 1:], None, "31 × 24 pixels, but its image"),
    ],
)
def test_doubtful_masks_are_refused_by_name(read, name, pixels, labels, words):
    with pytest.raises(InputError, match=f"masks/{name}.*{words}"):
        read(name, pixels, labels=labels)


def test_transparency_can_be_declared(read):
    pixels = np.dstack([np.zeros((24, 32, 3), np.uint8), BINARY * 255])
    labels = {"transparent": "background", "#000000": "building"}
    assert np.array_equal(read("a.png", pixels, TWO, labels), BINARY)


@pytest.mark.parametrize(("gap", "dtype"), [(255, "uint8"), (-9999, "int16"), (np.nan, "float32")])
def test_a_masks_own_nodata_is_ignored(read, gap, dtype):
    mask = read(
        "a.tif", np.where(TRUTH == 2, gap, TRUTH.astype(int)).astype(dtype), TWO, nodata=gap
    )
    assert np.array_equal(mask, np.where(TRUTH == 2, IGNORE, TRUTH))


def test_a_mask_of_another_place_is_refused(read):
    with pytest.raises(InputError, match="other ground"):
        read("a.tif", TRUTH, crs=UTM["crs"], transform=Affine(0.5, 0, 368016, 0, -0.5, 5807000))


def test_1_and_255_in_one_split_need_labels(tmp_path):
    save(fill(tmp_path / "test", 2) / "masks/1.png", BINARY * 255)
    with pytest.raises(InputError, match=r"0\.png holds mask value 1 and .*1\.png holds 255"):
        read_test(tmp_path)


def test_jpeg_noise_snaps_to_the_nearer_value_and_is_counted(tmp_path):
    save(tmp_path / "test/images/a.png", noise(0))
    path = save(tmp_path / "test/masks/a.jpg", np.roll(BINARY, (3, 3), (0, 1)) * 255, quality=40)
    stored = np.asarray(Image.open(path))
    [(_, mask)], facts = frames_of(splits_of(tmp_path, wanted=["test"])["test"])
    assert np.array_equal(mask, stored >= 128)
    assert facts["moved"] == ((stored != 0) & (stored != 255)).sum() > 0
    assert str(facts["moved"]) in facts["notes"][0]
