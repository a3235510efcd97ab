"""From a domain's settings to its splits: listed, paired, checked and hashed, but not decoded."""

from collections import Counter
from collections.abc import Collection, Sequence

from domains.discovery import overlaps
from domains.discovery.layout import find_layout
from domains.discovery.search import SceneSearch
from domains.errors import InputError
from domains.readers.annotations import DRIVERS
from domains.readers.headers import File
from domains.readers.imagery import Imagery
from domains.readers.scenes import Scene, Split
from domains.readers.windows import Window
from domains.settings import GENERATED, SPLITS, Domain

__all__ = ["Split", "find_splits", "search_splits"]

_PROBLEMS_SHOWN = 10
_NAMED = (*DRIVERS, "footprints")  # the labels that have names of their own


def find_splits(
    domain: Domain, classes: Sequence[str], *, data_seed: int, wanted: Collection[str] = SPLITS
) -> dict[str, Split]:
    """Find those of the wanted splits that the domain has. Raises `InputError` on a problem.

    No other split's files are opened, except training images that set the value range, and GeoTIFFs
    whose places decide the splits that are drawn.
    """
    splits, problems = search_splits(domain, classes, data_seed=data_seed, wanted=wanted)
    if more := problems[_PROBLEMS_SHOWN:]:
        problems[_PROBLEMS_SHOWN:] = [f"... and {len(more)} more: `keepseg inspect` lists them."]
    if problems:
        raise InputError("\n".join(problems))
    return splits


def search_splits(
    domain: Domain, classes: Sequence[str], *, data_seed: int, wanted: Collection[str] = SPLITS
) -> tuple[dict[str, Split], list[str]]:
    """As `find_splits`, but returns the usable scenes and a list of problems with the others."""
    domain.check(classes)
    wanted = {"train"}.intersection(wanted) if domain.adds_to else wanted
    if domain.format in GENERATED:
        return {name: _generated(domain, classes, name) for name in SPLITS if name in wanted}, []
    search = SceneSearch(find_layout(domain, classes, wanted), data_seed)
    domain = search.layout.domain
    scenes = {name: found for name in SPLITS if name in wanted and (found := search.scenes(name))}
    images = [scene.image for found in scenes.values() for scene in found if scene.image]
    range_from: tuple[tuple[File, Window], ...] = ()
    if not domain.range and any(image.header.value_type != "uint8" for image in images):
        training = scenes.get("train") or search.scenes("train")
        range_from = tuple((scene.image, scene.region) for scene in training if scene.image)
        images += [image for image, _ in range_from]
    if ("train" in wanted and "train" not in scenes) and not search.problems:
        raise InputError(f"{domain.path} has no training scenes. Put some in a `train/` folder.")
    if images and not range_from and not domain.range and images[0].header.value_type != "uint8":
        raise InputError(f"{domain.path} has no training images to scale values by. Set `range`.")
    imagery = Imagery(domain.bands, domain.range, domain.nodata)
    if domain.dates and images:
        imagery = imagery.for_each_date(images[0].header)
        domain = domain.model_copy(update={"bands": imagery.bands, "range": imagery.range})
    bands, odd = _common_bands(imagery, images)
    problems = [*search.problems, *odd.values(), *_shared_scenes(scenes)]
    masks = (scene.mask for found in scenes.values() for scene in found if scene.mask)
    domain.check(classes, named=any(mask.header.driver in _NAMED for mask in masks))
    judged = domain.format == "folder" and not domain.may_overlap
    shared, area = overlaps.across_splits(scenes) if judged else [], search.area
    splits = {}
    for name, found in scenes.items():
        sound = tuple(scene for scene in found if scene.image not in odd)
        notes = (*search.layout.notes, *search.notes[name], *shared)
        sources = tuple(source for source in range_from if source[0] not in odd)
        splits[name] = Split(name, domain, tuple(classes), bands, sound, sources, notes, area)
    return splits, list(dict.fromkeys(problems))


def _generated(domain: Domain, classes: Sequence[str], name: str) -> Split:
    assert domain.scenes is not None
    assert domain.scene_size is not None
    held_out = max(1, domain.scenes // 6)
    count = domain.scenes - 2 * held_out if name == "train" else held_out
    region = Window(0, 0, domain.scene_size, domain.scene_size)
    scenes = tuple(Scene(f"{name}-{number}", region) for number in range(count))
    return Split(name, domain, tuple(classes), 6 if domain.format == "changes" else 3, scenes)


def _common_bands(imagery: Imagery, images: list[File]) -> tuple[int, dict[File, str]]:
    """The usual band count, and the images whose bands or type differ from the usual."""
    kinds, odd = {}, {}
    for image in images:
        try:
            kinds[image] = (len(imagery.bands_of(image)), image.header.value_type)
        except InputError as error:
            odd[image] = str(error)
    bands, dtype = Counter(kinds.values()).most_common(1)[0][0] if kinds else (0, "")
    for image, kind in kinds.items():
        if kind != (bands, dtype):
            odd[image] = (
                f"{image.path} has {kind[0]} bands of {kind[1]}, but most of its domain has "
                f"{bands} of {dtype}. Convert it, or choose the common ones with `bands`."
            )
    return bands, odd


def _shared_scenes(scenes: dict[str, list[Scene]]) -> list[str]:
    first: dict[tuple[str, Window], tuple[str, str]] = {}
    problems = []
    for name, found in scenes.items():
        images = ((scene.image, scene.region) for scene in found if scene.image)
        dated = ((i.parts if i.header.dates > 1 else (i,), region) for i, region in images)
        for image, region in ((image, region) for some, region in dated for image in some):
            split, path = first.setdefault((image.digest, region), (name, image.path))
            if split != name:
                problems.append(
                    f"{path} ({split}) and {image.path} ({name}) are the same scene, which would "
                    "inflate the scores. Remove one."
                )
    return problems
