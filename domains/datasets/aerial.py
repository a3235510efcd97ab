"""Declarations of the aerial datasets.

Their legends' broader names map to the building task, and to eight classes of land cover: building,
road, car, forest, grassland, water, agriculture and barren.
"""

from dataclasses import replace

from domains.datasets.declaration import VAL_IS_TEST, Dataset, Variant

_ISPRS = {
    "#FFFFFF": "impervious > impervious surfaces > road",
    "#0000FF": "building",
    "#00FFFF": "low vegetation > grassland",
    "#00FF00": "tree > forest",
    "#FFFF00": "car",
    "#FF0000": "clutter",
}
_ISPRS_ERODED = {**_ISPRS, "#000000": "boundary > ignore"}


def _by_id(train: str, test: str) -> dict[str, str]:
    return dict.fromkeys(train.split(), "train") | dict.fromkeys(test.split(), "test")


_TILE = r"top_potsdam_0?(?P<id>\d_\d+)"
_POTSDAM_IMAGES = {
    rf"{_TILE}_RGB\.tif": None,
    rf"{_TILE}_IRRG\.tif": None,
    rf"{_TILE}_RGBIR\.tif": (1, 2, 3, 4),
}
_POTSDAM_SPLITS = _by_id(
    train="2_10 2_11 2_12 3_10 3_11 3_12 4_10 4_11 4_12 5_10 5_11 5_12 "
    "6_7 6_8 6_9 6_10 6_11 6_12 7_7 7_8 7_9 7_10 7_11 7_12",
    test="2_13 2_14 3_13 3_14 4_13 4_14 4_15 5_13 5_14 5_15 6_13 6_14 6_15 7_13",
)
POTSDAM = Dataset(
    {
        # Two tiles of `5_Labels_all` are faulty, so the participants' copies come first.
        "full": Variant(
            _POTSDAM_IMAGES,
            (rf"[^/]*for_participants/{_TILE}_label\.tif", rf"{_TILE}_label\.tif"),
            _ISPRS,
            _POTSDAM_SPLITS,
        ),
        "eroded": Variant(
            _POTSDAM_IMAGES, (rf"{_TILE}_label_noBoundary\.tif",), _ISPRS_ERODED, _POTSDAM_SPLITS
        ),
    },
    threshold=True,
)

_AREA = r"top_mosaic_09cm_area(?P<id>\d+)"
_VAIHINGEN_IMAGES = {rf"(?:top|images)/{_AREA}\.tif": None}
_VAIHINGEN_SPLITS = _by_id(
    train="1 3 5 7 11 13 15 17 21 23 26 28 30 32 34 37",
    test="2 4 6 8 10 12 14 16 20 22 24 27 29 31 33 35 38",
)
VAIHINGEN = Dataset(
    {
        # A full label has its image's own name, and its archive unpacks with no folder.
        "full": Variant(
            _VAIHINGEN_IMAGES,
            (rf"[^/]*COMPLETE/{_AREA}\.tif", rf"(?<!top/)(?<!images/){_AREA}\.tif"),
            _ISPRS,
            _VAIHINGEN_SPLITS,
        ),
        "eroded": Variant(
            _VAIHINGEN_IMAGES, (rf"{_AREA}_noBoundary\.tif",), _ISPRS_ERODED, _VAIHINGEN_SPLITS
        ),
    },
    threshold=True,
)


def _loveda(areas: str) -> Variant:
    folder = rf"(?P<split>Train|Val)/(?P<area>{areas})"
    names = ("no-data > ignore", "background", "building", "road", "water", "barren", "forest")
    return Variant(
        {rf"{folder}/images_png/(?P<id>\d+)\.png": None},
        (rf"{folder}/masks_png/(?P<id>\d+)\.png",),
        dict(enumerate((*names, "agriculture"))),
        VAL_IS_TEST,
    )


LOVEDA = Dataset(
    {
        "all": _loveda("Urban|Rural"),
        "urban": _loveda("Urban"),
        "rural": _loveda("Rural"),
        # Its own files in other folders, such as MMSegmentation's `img_dir` and `ann_dir`.
        "moved": replace(_loveda(""), images={}, masks=(r"\d+\.png",)),
    }
)

_UNLABELLED_PARTS = r"(?:(?P<split>valid|test|test_data)/(?:images/|masks/)?)?"
DEEPGLOBE = Dataset(
    {
        "land-cover": Variant(
            {rf"{_UNLABELLED_PARTS}(?P<id>\d+)_sat\.jpg": None},
            (rf"{_UNLABELLED_PARTS}(?P<id>\d+)_mask\.png",),
            {
                "#00FFFF": "urban > building",
                "#FFFF00": "agriculture",
                "#FF00FF": "rangeland > grassland",
                "#00FF00": "forest",
                "#0000FF": "water",
                "#FFFFFF": "barren",
                "#000000": "unknown > ignore",
            },
        )
    },
    threshold=True,
)

_BUILT, _FARM, _MEADOW = "built-up > building", "farmland > agriculture", "meadow > grassland"
_GID_5 = {
    "#000000": "unlabelled > ignore",
    "#FF0000": _BUILT,
    "#00FF00": _FARM,
    "#00FFFF": "forest",
    "#FFFF00": _MEADOW,
    "#0000FF": "water",
}
# In GID-15's order, each with its number in Five-Billion-Pixels.
_GID_15 = (
    (0, "#000000", "unlabelled > ignore"),
    (1, "#C80000", f"industrial > {_BUILT}"),
    (12, "#FA0096", f"urban residential > {_BUILT}"),
    (18, "#C89696", f"rural residential > {_BUILT}"),
    (21, "#FA9696", "traffic > road > built-up"),
    (2, "#00C800", f"paddy > {_FARM}"),
    (3, "#96FA00", f"irrigated > {_FARM}"),
    (4, "#96C896", f"dry cropland > {_FARM}"),
    (5, "#C800C8", "garden > forest"),
    (6, "#9600FA", "arbor > forest"),
    (7, "#9696FA", "shrub > forest"),
    (9, "#FAC800", f"natural meadow > {_MEADOW}"),
    (10, "#C8C800", f"artificial meadow > {_MEADOW}"),
    (11, "#0000C8", "river > water"),
    (13, "#0096C8", "lake > water"),
    (14, "#00C8FA", "pond > water"),
)
_FIVE_BILLION = {number: chain for number, _, chain in _GID_15} | {
    8: "park",
    15: "fish pond > water",
    16: "snow",
    17: "bare land > barren",
    19: f"stadium > {_BUILT}",
    20: "square > built-up",
    22: "overpass > road > built-up",
    23: f"railway station > {_BUILT}",
    24: "airport > built-up",
}
_GAOFEN = r"(?P<id>GF2_[^/]+)"
_GAOFEN_IMAGES = {
    rf"image_RGB/{_GAOFEN}\.tif": None,
    rf"(?:image|Image__8bit)_NirRGB/{_GAOFEN}\.tif": (2, 3, 4),
    rf"Image_16bit_BGRNir/{_GAOFEN}\.tiff?": (3, 2, 1),
}
GID_5 = Dataset(
    {
        "5-colour": Variant(_GAOFEN_IMAGES, (rf"label_5classes/{_GAOFEN}_label\.tif",), _GID_5),
        "5-index": Variant(
            _GAOFEN_IMAGES,
            (rf"Annotation__index/{_GAOFEN}_5label\.png",),
            dict(enumerate(_GID_5.values())),
        ),
    }
)
GID_15 = Dataset(
    {
        "15-index": Variant(
            {rf"img_dir/(?P<split>train|val)/{_GAOFEN}\.tif": None},
            (rf"ann_dir/(?P<split>train|val)/{_GAOFEN}_15label\.png",),
            dict(enumerate(chain for _, _, chain in _GID_15)),
            VAL_IS_TEST,
        ),
        "15-colour": Variant(
            _GAOFEN_IMAGES,
            (rf"label_15classes/{_GAOFEN}_label\.tif",),
            {colour: chain for _, colour, chain in _GID_15},
        ),
    }
)
GID = Dataset({**GID_5.variants, **GID_15.variants})
FIVE_BILLION_PIXELS = Dataset(
    {"24": Variant(_GAOFEN_IMAGES, (rf"Annotation__index/{_GAOFEN}_24label\.png",), _FIVE_BILLION)}
)
