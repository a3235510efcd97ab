"""Side files, VRTs and remote COGs, beside the plain GeoTIFFs that hold the same."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS
from rasterio.vrt import WarpedVRT

from domains.errors import InputError
from domains.outputs.geotiffs import georeferencing
from domains.readers import remote_tiff
from domains.readers.digests import describe
from domains.readers.rasters import read_pixels
from domains.readers.windows import Window
from domains.storage.files import locate
from tests.domains import ground
from tests.domains.ground import COUNT, IMAGES, MASKS, SIDE, UTM, grid, raster
from tests.domains.making import noise, save
from tests.s3 import s3_bucket, upload


def keys(folder, **settings):
    return [split.fingerprint for split in ground.splits_of(folder, **settings).values()]


def world_file(place):
    return f"1\n0\n0\n-1\n{grid(place).c + 0.5}\n{grid(place).f - 0.5}\n"


@pytest.mark.parametrize(
    ("picture", "world", "crs"),
    [(".png", ".pgw", ".prj"), (".PNG", ".PGW", ".PNG.aux.xml"), (".tif", ".tfw", ".prj")],
)
def test_a_world_file_places_its_picture_and_is_in_the_key(tmp_path, picture, world, crs):
    wkt = CRS.from_string(UTM).to_wkt(version="WKT1_ESRI" if crs == ".prj" else None)
    for place, pixels in enumerate(IMAGES):
        path = save(tmp_path / f"images/s{place}{picture}", pixels)
        path.with_suffix(world).write_text(world_file(place))
        text = wkt if crs == ".prj" else f"<PAMDataset><SRS>{wkt}</SRS></PAMDataset>"
        path.with_suffix(crs).write_text(text)
    raster(tmp_path / "masks/all.tif", np.hstack([*MASKS, MASKS[0]]), grid(0))
    np.testing.assert_array_equal(ground.read(tmp_path)[1], MASKS)
    (scene,) = describe([str(path)])[0].values()
    assert georeferencing(scene)["transform"] == grid(COUNT - 1)
    assert CRS.from_user_input(georeferencing(scene)["crs"]).to_epsg() == 32633

    before = keys(tmp_path)
    path.with_suffix(world).write_text(world_file(COUNT))
    assert keys(tmp_path) != before
    np.testing.assert_array_equal(ground.read(tmp_path)[1][-1], MASKS[0])


def test_saved_statistics_change_no_key_but_nodata_and_a_mask_file_count(tmp_path):
    ground.write(tmp_path)
    ground.write(tmp_path, "masks", MASKS)
    before, band = (
        keys(tmp_path),
        '<PAMDataset><PAMRasterBand band="1">{}</PAMRasterBand></PAMDataset>',
    )
    side = tmp_path / "images/s0.tif.aux.xml"
    side.write_text(band.format('<Metadata><MDI key="STATISTICS_MEAN">9</MDI></Metadata>'))
    assert keys(tmp_path) == before

    value, present = IMAGES[0, 0, 0, 0], np.tri(SIDE, dtype=bool)
    side.write_text(band.format(f"<NoDataValue>{value}</NoDataValue>"))
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(tmp_path / "images/s1.tif", "r+") as file,
    ):
        file.write_mask(present)
    masks = ground.read(tmp_path)[1]
    np.testing.assert_array_equal(masks[0] == 255, (IMAGES[0] == value).any(2))
    np.testing.assert_array_equal(masks[1] != 255, present)
    assert keys(tmp_path) != before

    (tmp_path / "images/s1.tif.msk").write_text("<VRTDataset/>")
    with pytest.raises(InputError, match=r"s1\.tif\.msk is no TIFF"):
        keys(tmp_path)


def mosaic(names, inner=""):
    """As gdalbuildvrt writes one, of scenes in a row."""
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">{inner}'
        + "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" xSize="32" ySize="32"/>'
            f'<DstRect xOff="{32 * place}" yOff="0" xSize="32" ySize="32"/></SimpleSource>'
            for place, name in enumerate(names)
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    place = f"<SRS>{UTM}</SRS><GeoTransform>368000,1,0,5807000,0,-1</GeoTransform>"
    size = f'rasterXSize="{32 * len(names)}" rasterYSize="32"'
    return f"<VRTDataset {size}>{place}{bands}</VRTDataset>"


def test_a_vrt_stands_for_its_tiles_which_are_in_its_key(tmp_path):
    ground.write(tmp_path, "tiles")
    raster(tmp_path / "data/masks/all.tif", np.hstack(MASKS), grid(0))
    (vrt := tmp_path / "data/city.vrt").write_text(mosaic([f"../tiles/s{n}.tif" for n in range(6)]))
    (file,) = describe([str(vrt)])[0].values()
    for window in (file.header.whole, Window(3, 60, 20, 100)):
        np.testing.assert_array_equal(
            read_pixels(file, window)[0], np.hstack(IMAGES)[window.slices]
        )
    assert georeferencing(file)["transform"] == grid(0)
    before = keys(vrt.parent)
    raster(tmp_path / "tiles/s3.tif", IMAGES[0], grid(3))
    assert not set(keys(vrt.parent)) & set(before)


def test_gdals_own_copies_and_warps_are_read_as_gdal_reads_them(tmp_path):
    ground.write(tmp_path)
    rasterio.shutil.copy(tmp_path / "images/s0.tif", tmp_path / "copy.vrt", driver="VRT")
    with (
        rasterio.open(tmp_path / "copy.vrt") as source,
        WarpedVRT(source, crs="EPSG:4326") as warped,
    ):
        rasterio.shutil.copy(warped, tmp_path / "warped.vrt", driver="VRT")
    found, problems = describe(str(tmp_path / name) for name in ("copy.vrt", "warped.vrt"))
    assert (len(found), problems) == (2, [])
    for file in found.values():
        with rasterio.open(file.path) as plain:
            expected = plain.read().transpose(1, 2, 0)
        np.testing.assert_array_equal(read_pixels(file, file.header.whole)[0], expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (mosaic(["/vsimem/a.tif"]), "no file on its own disk"),
        (mosaic(["file://a.tif"]), "no file on its own disk"),
        (mosaic(["a.tif"], "<PixelFunctionCode>x</PixelFunctionCode>"), "uses PixelFunctionCode"),
        (mosaic(["a.tif"]).replace('band="1"', 'subClass="VRTRawRasterBand"'), "uses subClass"),
        (mosaic(["a.tif"]).replace("<SimpleSource", '<SimpleSource SourceFilename="b"'), "uses"),
        (mosaic(["service.tif"]), "is in a VRT|cannot be decoded"),
        (mosaic(["city.vrt"]), "deep"),
        (mosaic(["absent.tif"]), "absent.tif cannot be opened"),
        ("<VRTDataset", "cannot be read"),
    ],
)
def test_a_vrt_that_names_more_than_pictures_is_refused(tmp_path, text, words):
    raster(tmp_path / "a.tif", IMAGES[0], grid(0))
    (tmp_path / "service.tif").write_text("<GDAL_WMS></GDAL_WMS>")
    (tmp_path / "city.vrt").write_text(text)
    found, problems = describe([str(tmp_path / "city.vrt")])
    assert not found
    with pytest.raises(InputError, match=words):
        raise InputError("\n".join(problems))


@pytest.fixture(scope="module")
def remote_cogs(tmp_path_factory):
    folder, pixels, sent = tmp_path_factory.mktemp("cogs"), noise(0, (2000, 2100, 3)), []
    raster(folder / "plain.tif", pixels, grid(0), tiled=True, interleave="band", bigtiff="yes")
    with rasterio.open(folder / "plain.tif", "r+") as file:
        file.write_mask(pixels[..., 0] > 9)
    rasterio.shutil.copy(folder / "plain.tif", folder / "cog.tif", driver="COG", blocksize=128)
    with (
        s3_bucket(lambda request: sent.append(request.get("HTTP_RANGE"))) as (client, uri),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(remote_tiff, "LEAST_BYTES", 2**20)
        upload(client, folder, folder.parent)
        root = locate(uri(folder.name))
        found, problems = describe(f"{root}/{name}.tif" for name in ("plain", "cog"))
        assert not problems
        yield list(found.values()), pixels, sent


@given(st.integers(0, 1999), st.integers(0, 2099), st.integers(1, 200))
@settings(max_examples=6)
def test_a_remote_tiff_is_read_by_its_tiles(remote_cogs, top, left, side):
    files, pixels, sent = remote_cogs
    window = Window(top, left, min(top + side, 2000), min(left + side, 2100))
    for file in files:
        sent.clear()
        values, _, present = read_pixels(file, window)
        np.testing.assert_array_equal(values, pixels[window.slices])
        np.testing.assert_array_equal(present, pixels[window.slices][..., 0] > 9)
        spans = [list(map(int, each[6:].split("-"))) for each in sent if each]
        assert 0 < sum(stop - start for start, stop in spans) < file.size / 8


def test_world_files_with_no_crs_still_lay_a_mask_on_its_image(tmp_path):
    for place in range(COUNT):
        for name, pixels, shift in (("images", IMAGES, 0), ("masks", MASKS, 0.25)):
            path = save(tmp_path / f"{name}/s{place}.png", pixels[place])
            path.with_suffix(".pgw").write_text(world_file(place + shift))
    np.testing.assert_array_equal(ground.read(tmp_path)[1][..., 8:], MASKS[..., :-8])
