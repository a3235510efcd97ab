import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps

from domains import IGNORE
from domains.errors import InputError
from tests.domains.making import UTM, fill, frames_of, noise, read_test, save, splits_of

MASK = noise(1, (24, 32), 2)
GAP = np.zeros((24, 32), bool)
GAP[:5, :9] = True
RGB = noise(0, high=255) + 1


@pytest.fixture
def read(tmp_path):
    def read(name, pixels, options=None, **settings):
        save(tmp_path / "test/images" / name, pixels, **options or {})
        save(tmp_path / "test/masks/a.png", MASK)
        return read_test(tmp_path, **settings)[:2]

    return read


@pytest.mark.parametrize(
    ("name", "bands", "options"),
    [
        ("a.png", 1, {}),
        ("a.png", 3, {"driver": "PNG"}),
        ("a.tif", 3, {"photometric": "RGB"}),
        ("a.tif", 13, {"interleave": "band"}),
        ("a.jp2", 3, {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}),
    ],
)
def test_all_16_bits_are_kept(read, name, bands, options):
    pixels = noise(0, (24, 32, bands), 65536, np.uint16)
    assert np.array_equal(read(name, pixels.squeeze(), options, range=[0, 65535])[0], pixels)


@pytest.mark.parametrize("options", [{}, {"photometric": "CMYK"}, {"photometric": "MINISBLACK"}])
def test_a_measured_fourth_band_is_data_whatever_its_tag(read, options):
    pixels = noise(0, (24, 32, 4))
    image, mask = read("a.tif", pixels, options)
    assert np.array_equal(image, pixels)
    assert np.array_equal(mask, MASK)
    assert np.array_equal(read("a.tif", pixels, options, bands=[4, 1])[0], pixels[..., [3, 0]])


def test_a_png_with_a_measured_fourth_band_needs_bands(read):
    pixels = noise(0, (24, 32, 4))
    with pytest.raises(InputError, match=r"a\.png: band 4 .* \[1, 2, 3, 4\]"):
        read("a.png", pixels)
    assert np.array_equal(read("a.png", pixels, bands=[1, 2, 3, 4])[0], pixels)
    assert np.array_equal(read("a.png", pixels, bands=[1, 2, 3])[1], MASK)


def with_gap(value, dtype, bands=slice(None)):
    pixels = RGB.astype(dtype)
    pixels[GAP, bands] = value
    return pixels


@pytest.mark.parametrize(
    ("name", "pixels", "options", "settings"),
    [
        ("a.png", np.dstack([RGB, ~GAP * np.uint8(255)]), {}, {}),
        ("a.tif", np.dstack([RGB, ~GAP * np.uint8(255)]), {}, {}),
        ("a.tif", with_gap(0, "uint8"), {"nodata": 0}, {}),
        ("a.png", with_gap(0, "uint8"), {}, {"nodata": 0}),
        ("a.tif", with_gap(-9999, "int16", 1), {"nodata": -9999}, {"range": [0, 255]}),
        ("a.tif", with_gap(np.nan, "float32", 0), {}, {"range": [0, 255]}),
        ("a.tif", with_gap(-np.inf, "float64"), {}, {"range": [0, 255]}),
        ("a.tif", with_gap(-3.4e38, "float32"), {"nodata": -3.4e38}, {"range": [0, 255]}),
    ],
)
def test_missing_pixels_are_black_and_ignored(read, name, pixels, options, settings):
    image, mask = read(name, pixels, options, **settings)
    assert np.array_equal(mask, np.where(GAP, IGNORE, MASK))
    assert np.array_equal(image // (257 if "range" in settings else 1), RGB * ~GAP[..., None])


def test_a_tiffs_inner_mask_marks_gaps(tmp_path):
    path = save(tmp_path / "test/images/a.tif", RGB, **UTM)
    save(tmp_path / "test/masks/a.png", MASK)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(~GAP)
    assert np.array_equal(read_test(tmp_path)[1] == IGNORE, GAP)


def test_one_dark_band_is_no_gap(read):
    assert np.array_equal(read("a.tif", with_gap(0, "uint8", 2), {"nodata": 0})[1], MASK)


def test_a_palette_image_gives_its_colours(read):
    palette = noise(2, (256, 3))
    assert np.array_equal(read("a.png", RGB[..., 0], {"palette": palette})[0], palette[RGB[..., 0]])


def test_the_range_comes_from_valid_training_pixels_alone(tmp_path):
    train = np.random.default_rng(0).normal((-12, -20), (3, 5), (24, 32, 2)).astype(np.float32)
    test = train * 1.5
    for split, pixels in (
        ("train", np.where(GAP[..., None], -9999, train)),
        ("val", train + 1),
        ("test", test),
    ):
        save(tmp_path / split / "images/a.tif", pixels, nodata=-9999)
        save(tmp_path / split / "masks/a.png", MASK)
    image, _, facts = read_test(tmp_path)
    low, high = np.percentile(train[~GAP], (0.5, 99.5), axis=0)
    assert np.allclose(facts["range"], np.column_stack([low, high]))
    assert np.allclose(image / 65535, np.clip((test - low) / (high - low), 0, 1), atol=2e-5)
    assert frames_of(splits_of(tmp_path)["train"])[1]["range"] == facts["range"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_file_is_turned_as_a_viewer_shows_it(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "test/images/a.jpg", RGB, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    save(tmp_path / "test/masks/a.png", noise(0, upright.shape[:2], 2))
    assert np.array_equal(read_test(tmp_path)[0], upright)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("a.png", "uint8", {}),
        ("a.jpg", "uint8", {}),
        ("a.tif", "uint8", {}),
        ("a.png", "uint16", {"driver": "PNG"}),
    ],
)
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_image_is_refused(tmp_path, name, dtype, options, kept):
    path = save(tmp_path / "test/images" / name, RGB.astype(dtype), **options)
    save(tmp_path / "test/masks/a.png", MASK)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} cannot be decoded"):
        read_test(tmp_path, range=[0, 255])


@pytest.mark.parametrize("pixels", [RGB[..., 0], RGB.astype(np.uint16)])
def test_an_image_unlike_the_others_is_refused(tmp_path, pixels):
    save(fill(tmp_path, 6, "images/{}.tif") / "images/3.tif", pixels)
    with pytest.raises(InputError, match=r"3\.tif has .* but most of its domain has 3 of uint8"):
        splits_of(tmp_path)


def test_scenes_past_the_limits_are_refused_from_their_headers(tmp_path):
    fill(tmp_path, 6, "images/{}.tif", "masks/{}.bmp")
    size = {"width": 100_001, "height": 100_001, "count": 3, "dtype": "uint8"}
    sparse = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True}
    rasterio.open(tmp_path / "images/0.tif", "w", **size, **sparse, **UTM).close()
    bitmap = bytearray((tmp_path / "masks/1.bmp").read_bytes())
    bitmap[18:26] = (20_000).to_bytes(4, "little") * 2
    (tmp_path / "masks/1.bmp").write_bytes(bitmap)
    with pytest.raises(InputError, match=r"0\.tif is 100,001 × 100,001") as refusal:
        splits_of(tmp_path)
    assert "1.bmp is 20,000 × 20,000" in str(refusal.value)


def test_bands_saved_as_pages_are_refused(tmp_path):
    page = Image.fromarray(MASK)
    page.save(
        fill(tmp_path, 3, "images/{}.tif") / "images/0.tif", save_all=True, append_images=[page]
    )
    with pytest.raises(InputError, match=r"0\.tif has several pages"):
        splits_of(tmp_path)
