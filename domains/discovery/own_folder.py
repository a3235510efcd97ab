"""A user's own folder: which files are its images and its labels, and how they pair."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from domains.discovery import folders
from domains.discovery.annotated import by_annotations
from domains.discovery.folders import Kinds
from domains.discovery.overlaps import same_ground
from domains.discovery.pairing import Groups, Pair, pairs_in
from domains.errors import InputError
from domains.readers import vector_files
from domains.readers.digests import describe
from domains.readers.headers import Header
from domains.readers.side_files import side_files
from domains.readers.stacks import band_files, stacked
from domains.readers.virtual import is_virtual, sources_of
from domains.settings import Domain

_FORMATS = {
    ".json": "JSON that is neither COCO's, labelme's nor GeoJSON",
    ".txt": "text that is not YOLO's polygons",
    ".xml": "XML, such as CVAT's or VOC's boxes",
}
_MOST_OPENED = 10_000  # files of no known suffix, to see whether they hold shapes


def read_folder(root: str, paths: list[str], domain: Domain) -> tuple[Groups, Domain]:
    """Pair a folder's files. Also returns the domain, with any `dates` that the names imply."""
    groups = _pair(root, paths, domain)
    is_named = any(not pair.by_place for pair in pairs_in(groups))
    if not (is_named or domain.images or domain.dates) and (dates := folders.dates_in(paths)):
        dated = domain.model_copy(update={"dates": dates})
        found = _pair(root, paths, dated)
        whole = next((pair for pair in pairs_in(found) if all(pair.others)), None)
        if whole and not _lie_apart(root, whole):
            return found, dated
    if not any(group.pairs or group.ambiguous or group.lone_masks for group in groups.values()):
        _refuse_other_format(root, paths, domain)
        pictures = [path for group in groups.values() for path in group.lone_images]
        lack = f"no masks for pictures such as {pictures[0]}" if pictures else "no images"
        raise InputError(
            f"{root} has {lack}. Put the files in `images/` and `masks/`, give glob patterns "
            "as `images` and `masks`, or let `keepseg init` find them."
        )
    return groups, domain


def with_stacks(root: str | None, paths: list[str]) -> list[str]:
    """The paths under a root, with one name for each scene that has a file for each band."""
    start = f"{root}/" if root else ""

    def headers(names: list[str]) -> dict[str, Header]:
        files, _ = describe((start + name for name in names), hashed=False)
        return {path.removeprefix(start): file.header for path, file in files.items()}

    return stacked(paths, headers)


def passed_over(paths: Sequence[str], groups: Groups) -> list[str]:
    """A note that names pictures taken for neither images nor masks, outside the test split."""
    seen = {path for group in groups.values() for path in group.paths()}
    if any(map(is_virtual, seen)):
        return []
    seen |= {part for path in seen for part in band_files(path)}
    others = [p for p in paths if p not in seen and p.lower().endswith(folders.PICTURE_SUFFIXES)]
    others = [p for p in others if folders.place_of(p.rpartition("/")[0]).split != "test"]
    others = [p for p in others if not p.startswith("guesses/")]  # which `assess` wrote
    if not others:
        return []
    first = others[0] + (f" and {len(others) - 1:,} more" if others[1:] else "")
    return [f"Pictures outside the image and mask folders are not read: {first}."]


def _lie_apart(root: str, pair: Pair) -> bool:
    """Whether two pictures show different ground, as those of the sites A and B do."""
    files, _ = describe((f"{root}/{name}" for name in (pair.image, *pair.others)), hashed=False)
    headers = [file.header for file in files.values()]
    return all(header.transform for header in headers) and same_ground(headers) == [0, 1]


def _pair(root: str, paths: list[str], domain: Domain) -> Groups:
    """As pictures; failing that with arrays and VRTs too, by annotations, or by any shapes."""
    kinds = Kinds(placed=side_files(paths, paths).keys())
    names, groups = paths, _by(paths, domain, kinds)
    if (stacks := with_stacks(root, paths)) != paths:
        found = _by(stacks, domain, kinds)
        if _is_paired(found) and _unpaired(found) <= _unpaired(groups):
            names, groups = stacks, found
    if not (_is_paired(groups) and all(all(pair.others) for pair in pairs_in(groups))):
        kinds = kinds._replace(pictures=folders.PICTURE_SUFFIXES + folders.RARER_SUFFIXES)
        names = _without_sources(root, names, domain)
        if _is_paired(found := _by(names, domain, kinds)) or _is_paired(groups):
            groups = found if _is_paired(found) else groups
        elif not (found := by_annotations(root, paths, domain)):
            kinds = kinds._replace(vectors=_vectors(root, paths, domain, kinds))
            groups = _by(names, domain, kinds) if kinds.vectors else groups
        else:
            groups = folders.with_others(found, names, domain.image_patterns, kinds)
    elif not domain.masks and any(p.by_place and kinds.is_vector(p.mask) for p in pairs_in(groups)):
        # Shapes in other formats count too, but for the archive that a file was unpacked from.
        stems = {PurePosixPath(path).stem for path in paths if kinds.is_vector(path)}
        more = {
            p for p in _vectors(root, paths, domain, kinds) if PurePosixPath(p).stem not in stems
        }
        groups = _by(names, domain, kinds._replace(vectors=more)) if more else groups
    return groups


def _by(paths: list[str], domain: Domain, kinds: Kinds) -> Groups:
    if not (domain.image_patterns or domain.masks):
        return folders.by_names(paths, kinds)
    first, *_ = *domain.image_patterns, "**"
    groups = folders.by_patterns(paths, first, domain.masks, kinds)
    return folders.with_others(groups, paths, domain.image_patterns, kinds)


def _without_sources(root: str, paths: list[str], domain: Domain) -> list[str]:
    """A VRT stands for the files that it draws on."""
    patterns = [*domain.image_patterns, domain.masks or "**"] if domain.image_patterns else ["**"]
    regexes = list(map(folders.glob_regex, patterns))
    used = (p for p in filter(is_virtual, paths) if any(regex.fullmatch(p) for regex in regexes))
    drawn = {
        name.removeprefix(f"{root}/") for path in used for name in sources_of(f"{root}/{path}")
    }
    return [path for path in paths if drawn.isdisjoint(band_files(path) or [path])]


def _vectors(root: str, paths: list[str], domain: Domain, kinds: Kinds) -> set[str]:
    regex = folders.glob_regex(domain.masks or "**")
    paths = [p for p in paths if regex.fullmatch(p) or regex.fullmatch(p.removesuffix("/gdb"))]
    known = (*kinds.pictures, *vector_files.BESIDE_A_SHAPEFILE, ".aux.xml", ".xsd")
    unknown = [path for path in paths if not path.lower().endswith(known)]
    return {path for path in unknown[:_MOST_OPENED] if vector_files.holds_shapes(f"{root}/{path}")}


def _is_paired(groups: Groups) -> bool:
    return any(group.pairs or group.ambiguous for group in groups.values())


def _unpaired(groups: Groups) -> int:
    """Files that pair by place count too, since that is the weaker reading."""
    placed = sum(bool(pair.by_place) or not all(pair.others) for pair in pairs_in(groups))
    return placed + sum(len(each) for group in groups.values() for each in group[1:])


def _refuse_other_format(root: str, paths: list[str], domain: Domain) -> None:
    """Name a file that `masks` matches, or that looks like labels, but that cannot be read."""
    regex = folders.glob_regex(domain.masks or "**")
    for path in filter(regex.fullmatch, paths):
        suffix = PurePosixPath(path).suffix.lower()
        _, role, entry = folders.locate(path)
        is_mask = domain.masks or role == "mask" or folders.place_of(entry.stem).role == "mask"
        if is_mask and suffix not in folders.PICTURE_SUFFIXES + vector_files.SUFFIXES:
            raise InputError(
                f"{root}/{path} is {_FORMATS.get(suffix, f'a {suffix} file')}, which keepseg "
                "cannot read as labels. Export them as PNG masks, COCO's JSON, or a GeoPackage."
            )
