"""GDAL's virtual rasters (VRT). GDAL is given a checked copy, and never the user's file.

A VRT can name a server or hold code. The copy has only what mosaics, stacks and warps need.
"""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from domains.errors import InputError
from domains.readers.windows import Window
from domains.storage import files

MOST_BYTES, MOST_DEPTH = 2**26, 4

_SOURCES = {"SourceFilename", "SourceDataset"}
_DROPPED = {"Metadata", "OverviewList", "Overview", "Histograms", "CategoryNames"}
_ELEMENTS = """
    VRTDataset SRS GeoTransform GCPList GCP VRTRasterBand Description UnitType Offset Scale
    NoDataValue HideNoDataValue ColorInterp ColorTable Entry MaskBand SimpleSource ComplexSource
    AveragedSource SourceBand SourceProperties SrcRect DstRect NODATA UseMaskBand ScaleOffset
    ScaleRatio Exponent SrcMin SrcMax DstMin DstMax Clip LUT ColorTableComponent BlockXSize
    BlockYSize GDALWarpOptions WarpMemoryLimit ResampleAlg WorkingDataType Option Options
    Transformer ApproxTransformer MaxError BaseTransformer GenImgProjTransformer SrcGeoTransform
    SrcInvGeoTransform DstGeoTransform DstInvGeoTransform ReprojectTransformer
    ReprojectionTransformer SourceSRS TargetSRS BandList BandMapping SrcNoDataReal SrcNoDataImag
    DstNoDataReal DstNoDataImag SrcAlphaBand DstAlphaBand Cutline
"""
# GDAL takes an attribute for an element of the same name, so these are listed too.
_ATTRIBUTES = """
    rasterXSize rasterYSize RasterXSize RasterYSize dataAxisToSRSAxisMapping coordinateEpoch
    dataType DataType band blockXSize blockYSize BlockXSize BlockYSize resampling name key shared
    relativeToVRT xOff yOff xSize ySize c1 c2 c3 c4 src dst Projection Id Info Pixel Line X Y Z
    subClass=VRTWarpedDataset subClass=VRTWarpedRasterBand subClass=VRTSourcedRasterBand
"""
_KNOWN = {*_SOURCES, *_ELEMENTS.split(), *(f"@{name}" for name in _ATTRIBUTES.split())}
_PICTURES = (b"II", b"MM", b"\x89PNG", b"\xff\xd8", b"\0\0\0\x0cjP")
_MARGIN = 8  # pixels, for a resampling kernel


def is_virtual(path: str) -> bool:
    """Whether the file is named as a VRT."""
    return path.lower().endswith(".vrt")


def sources_of(path: str, depth: int = 0) -> list[str]:
    """Every file that a VRT draws on, through other VRTs too."""
    if depth == MOST_DEPTH:
        raise _refusal(path, f"lies over {MOST_DEPTH} deep in other VRTs")
    elements = _parsed(path, files.stamp(path)).iter()
    direct = dict.fromkeys(str(each.text) for each in elements if each.tag in _SOURCES)
    deeper = (name for each in filter(is_virtual, direct) for name in sources_of(each, depth + 1))
    return list(dict.fromkeys([*direct, *deeper]))


@contextmanager
def checked_text(path: str, window: Window | None) -> Iterator[str]:
    """Yield XML that GDAL can open, with only the sources that reach the window."""
    with ExitStack() as held:
        yield _text(path, window, held, 0)


def _text(path: str, window: Window | None, held: ExitStack, depth: int) -> str:
    size = 0

    def copy(element: Element) -> Element:
        nonlocal size
        made = Element(element.tag, element.attrib)
        made.text = element.text
        made.extend([copy(child) for child in element if _reaches(child, window)])
        if element.tag in _SOURCES:
            made.attrib, made.text = {"relativeToVRT": "0"}, _name(str(made.text), held, depth)
            if (size := size + len(made.text)) > MOST_BYTES:
                raise _refusal(path, "has too many sources")
        return made

    if depth == MOST_DEPTH:
        raise _refusal(path, f"lies over {MOST_DEPTH} deep in other VRTs")
    return ElementTree.tostring(copy(_parsed(path, files.stamp(path))), "unicode")


def _name(source: str, held: ExitStack, depth: int) -> str:
    """What GDAL is to open. It chooses a driver by the name, and by the text before a zero byte."""
    if is_virtual(source):
        return _text(source, None, held, depth + 1)
    with files.open_file(source) as stream:
        start = stream.read(1024)
    if not start.startswith(_PICTURES) or b"<" in start.partition(b"\0")[0] or "<" in source:
        raise InputError(f"{source} is in a VRT, and is no TIFF, JPEG 2000, PNG or JPEG.")
    return held.enter_context(files.on_disk(source))


def _reaches(source: Element, window: Window | None) -> bool:
    if window is None or (place := source.find("DstRect")) is None:
        return True
    left, top, width, height = (float(place.get(n, 0)) for n in ("xOff", "yOff", "xSize", "ySize"))
    edges = top - _MARGIN, left - _MARGIN, top + height + _MARGIN, left + width + _MARGIN
    return window.overlaps(Window(*map(int, edges)))


@lru_cache(maxsize=16)
def _parsed(path: str, stamp: files.Stamp) -> Element:
    """The checked tree, with each source as a path that `files` opens."""
    if stamp.size > MOST_BYTES:
        raise _refusal(path, f"is past the limit of {MOST_BYTES // 2**20} MiB")
    try:
        with files.open_file(path) as stream:
            root = ElementTree.parse(stream).getroot()
        for element in root.iter():
            element[:] = [child for child in element if child.tag not in _DROPPED]
            _check(path, element)
            _reaches(element, Window(0, 0, 1, 1))
            if element.tag in _SOURCES:
                element.text = _located(path, (element.text or "").strip())
    except InputError:
        raise
    except (ElementTree.ParseError, ValueError, OverflowError) as error:
        raise _refusal(path, f"cannot be read ({error})") from error
    if root.tag != "VRTDataset" or root.find("./*" * 12) is not None:
        raise _refusal(path, "is no virtual raster")
    return root


def _check(path: str, element: Element) -> None:
    names = (f"@{k}={v}" if k == "subClass" else f"@{k}" for k, v in element.attrib.items())
    for name in {element.tag, *names} - _KNOWN:
        raise _refusal(path, f"uses {name.lstrip('@')}, which keepseg does not pass to GDAL")
    for text in (element.text or "", *element.attrib.values()):
        if "://" in text or text.strip().startswith("/vsi"):
            raise _refusal(path, f"names {text.strip():.80}, which is no file on its own disk")


def _located(path: str, name: str) -> str:
    store, mark, local = path.rpartition("://")
    if mark and name.startswith("/"):
        raise _refusal(path, f"names {name}, which is not in its own store")
    return store + mark + posixpath.normpath(posixpath.join(posixpath.dirname(local), name))


def _refusal(path: str, cause: str) -> InputError:
    return InputError(f"{path} {cause}. Save it as a GeoTIFF, as with gdal_translate.")
