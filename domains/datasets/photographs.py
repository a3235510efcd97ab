"""Declarations of Pascal VOC and ADE20K, on which learning new classes is usually measured."""

from domains.datasets.declaration import Dataset, Variant

VOC_CLASSES = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog
horse motorbike person pottedplant sheep sofa train tvmonitor"""
_ADE_CLASSES = """
wall building sky floor tree ceiling road bed windowpane grass cabinet sidewalk person earth door
table mountain plant curtain chair car water painting sofa shelf house sea mirror rug field
armchair seat fence desk rock wardrobe lamp bathtub railing cushion base box column signboard
chest_of_drawers counter sand sink skyscraper fireplace refrigerator grandstand path stairs runway
case pool_table pillow screen_door stairway river bridge bookcase blind coffee_table toilet flower
book hill bench countertop stove palm kitchen_island computer swivel_chair boat bar arcade_machine
hovel bus towel light truck tower chandelier awning streetlight booth television_receiver airplane
dirt_track apparel pole land bannister escalator ottoman bottle buffet poster stage van ship
fountain conveyer_belt canopy washer plaything swimming_pool stool barrel basket waterfall tent bag
minibike cradle oven ball food step tank trade_name microwave pot animal bicycle lake dishwasher
screen blanket sculpture hood sconce vase traffic_light tray ashcan fan pier crt_screen plate
monitor bulletin_board shower radiator glass clock flag
"""


def _voc(masks: str) -> Variant:
    return Variant(
        {r"JPEGImages/(?P<id>\d{4}_\d{6})\.jpg": None},
        (rf"{masks}/(?P<id>\d{{4}}_\d{{6}})\.png",),
        dict(enumerate(VOC_CLASSES.split())) | {255: "void > ignore"},
        test_list=r"ImageSets/Segmentation/val\.txt",
    )


VOC = Dataset(
    {"augmented": _voc("SegmentationClassAug"), "plain": _voc("SegmentationClass")},
    partly_labelled=True,
)

_ADE_SCENE = r"(?P<split>training|validation)/(?P<id>ADE_[a-z]+_\d+)"
ADE20K = Dataset(
    {
        "scene-parsing": Variant(
            {rf"images/{_ADE_SCENE}\.jpg": None},
            (rf"annotations/{_ADE_SCENE}\.png",),
            {0: "other"} | {n: c.replace("_", " ") for n, c in enumerate(_ADE_CLASSES.split(), 1)},
            {"training": "train", "validation": "test"},
        )
    }
)
