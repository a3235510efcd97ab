"""The scenes that `evaluate` scores, each with the settings that it is decoded by."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from domains.discovery.layout import find_layout
from domains.discovery.splits import find_splits
from domains.errors import InputError, suggest
from domains.readers.profile import image_digests, misordered, tags_of
from domains.readers.scenes import Scene, Split
from domains.settings import SPLITS, Domain
from orchestrator.console import say
from orchestrator.deploy.preprocessing import Given, Preprocessing, choose_preprocessing, router_of
from orchestrator.experiment import Experiment
from orchestrator.experiment.document import parse_override, with_value
from orchestrator.planning.agreement import unlike_learned
from orchestrator.planning.sequence import unscored
from orchestrator.store.bundle import Bundle, LearnedDomain, Scoring
from orchestrator.validation import validate

if TYPE_CHECKING:
    from orchestrator.deploy.routing import SceneRouter

ALL = "all"
_PREPROCESSING = {"bands", "range", "nodata", "scale"}
_LABELLING = {"labels", "attribute", "layer", "width"}


class Part(NamedTuple):
    """Scenes that are read alike."""

    split: Split
    expert: int | None = None
    """The one that a model with experts uses for them. With None, they have yet to be routed."""
    learned: str | None = None
    """The name of the domain that they are known to be from."""


def in_file(
    bundle: Bundle, file: Path, overrides: Iterable[str], name: str | None, split: str | None
) -> tuple[Split, Scoring]:
    """Return a domain of an experiment file, read as a run would read it, and how it is scored."""
    config = Experiment.load(file, overrides).config
    if config.classes[: len(bundle.classes)] != bundle.classes:
        raise InputError(
            f"{file}: `classes` must start with the model's: {', '.join(bundle.classes)}."
        )
    by_name = {d.name: d for d in config.domains if not (d.protocol and d.adds_to)}
    name = name or (next(iter(by_name)) if len(by_name) == 1 else "")
    if name not in by_name:
        raise InputError(
            f"--domain must name one of the domains in {file}. {suggest(name, by_name)}"
        )
    wanted = split or config.score_on
    found = _joined(_find(by_name[name], config.classes, wanted, config.data_seed), wanted)
    found = unseen(found, bundle, split)
    if found.bands != bundle.blueprint.bands:
        raise InputError(
            f"'{name}' has {found.bands} bands, but the model takes {bundle.blueprint.bands}. "
            "Choose them with `bands`."
        )
    if problem := misordered([found]):
        raise InputError(problem[0])
    tagged = [] if found.domain.bands else tags_of(found.scenes, None)
    if unlike := unlike_learned(
        tagged, [d for d in bundle.domains if d.name == name] or bundle.domains
    ):
        raise InputError(unlike)
    limit = getattr(config.patch.limit, config.score_on)
    return found, Scoring(split=config.score_on, limit=limit, data_seed=config.data_seed)


def in_folder(
    bundle: Bundle,
    folder: Path,
    overrides: Iterable[str],
    name: str | None,
    split: str | None,
    accept_values: bool,
) -> list[Part]:
    """A folder's scenes, read as `predict` would, in one part for each way of reading them.

    A learned domain's own folder is read, labelled and split as it was then.
    """

    def preferring_named(some: list[LearnedDomain]) -> list[LearnedDomain]:
        return [domain for domain in some if domain.name == name] or some

    named, domains, folder = bundle.domains_named(name), bundle.domains, folder.resolve()
    paths = {source.name: source.path for source in bundle.sources.values()}
    there = preferring_named([d for d in domains if paths.get(d.name) == folder])
    domain = _settings(bundle, folder, there, overrides)
    flat, scored = None in find_layout(domain, bundle.classes).groups, bundle.scoring.split
    wanted = split or (ALL if flat else scored)
    # With any range, none is drawn from this folder's own training images.
    listed = domain.model_copy(update={"range": domain.range or ((0, 1),)})
    try:
        splits = _find(listed, bundle.classes, wanted, bundle.scoring.data_seed)
    except InputError:  # scenes that overlap too much to be split can still all be scored
        listed = listed.model_copy(update={"may_overlap": wanted == ALL or listed.may_overlap})
        splits = _find(listed, bundle.classes, wanted, bundle.scoring.data_seed)

    digests = {digest for each in splits.values() for digest in image_digests(each.scenes)}
    shared = {d.name: {s for s, ours in d.digests.items() if digests & {*ours}} for d in domains}
    # A bundle from keepseg 0.1 has no digests, and only the folder's name to go by.
    whole = there or [d for d in domains if not d.digests and d.name == folder.name]
    whole = whole or [
        d
        for d in domains
        if shared[d.name] >= {"train", scored}
        and 2 * len(digests & {*d.digests["train"]}) >= len(d.digests["train"])
    ]
    own = preferring_named(whole or [d for d in domains if shared[d.name]])
    if flat and whole and not split and not _has_grown(splits, whole):
        wanted = scored
    found = unseen(_joined(splits, wanted), bundle, split)
    if own and domain.format == "folder" and not domain.labels:
        labelling = _agreed(folder, own, _LABELLING - domain.model_fields_set)
        found = replace(found, domain=found.domain.model_copy(update=labelling))

    if own and not domain.classes and not any(each.is_step for each in own):
        covered = _agreed(folder, own, {"classes"})
        found = replace(found, domain=found.domain.model_copy(update=covered))

    stated = domain.model_dump(include=_PREPROCESSING & domain.model_fields_set)
    stated |= {"scale": 1} if domain.resolution else {}  # each scene has its own
    like = named if name or not own else own
    if (
        len(own) == 1
        and list(like) == own
        and image_digests(found.scenes) in own[0].digests.values()
    ):
        # The very scenes that a run decoded, so only tags that contradict it may change how.
        bands = own[0].bands or tuple(range(1, bundle.blueprint.bands + 1))
        if not unlike_learned(tags_of(found.scenes, bands), own):
            stated = {"bands": bands} | stated
        scale = {} if own[0].resampled else {"scale": own[0].scale}
        stated, accept_values = scale | stated, True
    implied = {"bands": found.domain.bands} if found.domain.bands else {}  # by a dataset's format
    given = Given(**stated | implied, accept_values=accept_values)
    if bundle.experts and not name and len(own) == 1:
        # As a run scores it: cut at its own scale, and routed among all the domains later.
        return _parts(found, like, bundle.blueprint.bands, given, None, own[0].name)
    like = named if bundle.experts else like
    return _parts(found, like, bundle.blueprint.bands, given, router_of(bundle))


def unlabelled_in(split: Split, count: int) -> tuple[int, ...]:
    """Those of the first `count` classes that the split's masks may have left as background."""
    return unscored(count, split.domain.covers(split.classes), bool(split.domain.protocol))


def _has_grown(splits: dict[str, Split], domains: Sequence[LearnedDomain]) -> bool:
    """Whether a split that these domains recorded now holds a scene that none of them had.

    Not if a training scene is missing: it may have been saved again, and would pass for a new one.
    """
    present = set(image_digests(scene for split in splits.values() for scene in split.scenes))
    if not all(present.issuperset(each.digests.get("train", ())) for each in domains):
        return False
    known = {digest for each in domains for found in each.digests.values() for digest in found}
    recorded = (split for name, split in splits.items() if any(name in d.digests for d in domains))
    return any(not known.issuperset(image_digests(split.scenes)) for split in recorded)


def unseen(split: Split, bundle: Bundle, asked: str | None) -> Split:
    """Leave out the scenes that the model was trained on, unless --split has `asked` for those."""
    trained = defaultdict(list)
    for digest, region in (pair for domain in bundle.domains for pair in domain.regions("train")):
        trained[digest].append(region)

    def is_unseen(scene: Scene) -> bool:
        regions = (region for digest in image_digests([scene]) for region in trained[digest])
        return not any(region is None or region.overlaps(scene.region) for region in regions)

    left = tuple(filter(is_unseen, split.scenes))
    if len(left) == len(split.scenes) or asked == "train":
        return split
    if asked == ALL:
        say("These scenes include some that the model was trained on.")
        return split
    if not left:
        raise InputError(
            f"The model was trained on every one of these scenes of '{split.domain.name}'. Give "
            "others, or add --split all to score them all the same."
        )
    say(f"Leaving out {len(split.scenes) - len(left):,} scenes that the model was trained on.")
    return replace(split, scenes=left)


def _settings(
    bundle: Bundle, folder: Path, there: Sequence[LearnedDomain], overrides: Iterable[str]
) -> Domain:
    """Where the folder's files are and what its labels mean, with what the user said on top."""
    used = Domain.model_fields.keys() - {"name", "stride", "resolution", "adds_to", *_PREPROCESSING}
    sources = [bundle.sources[domain.name] for domain in there]
    used -= {"classes", "protocol"} if any(each.protocol for each in sources) else set()
    settings = _agreed(folder, sources, used)
    settings |= {"name": folder.name or "data", "path": folder}
    for key, value in map(parse_override, overrides):
        settings = with_value(settings, key, value)
    return validate(Domain, settings)


def _agreed(
    folder: Path, domains: Sequence[Domain | LearnedDomain], keys: set[str]
) -> dict[str, Any]:
    """These settings of the domains that the folder holds, which must not differ."""
    found = [each.model_dump(include=keys) for each in domains]
    if any(each != found[0] for each in found):
        names = ", ".join(f"'{domain.name}'" for domain in domains)
        raise InputError(f"{folder} holds each of {names}. Name one with --domain.")
    return found[0] if found else {}


def _find(domain: Domain, classes: Sequence[str], name: str, data_seed: int) -> dict[str, Split]:
    wanted = SPLITS if name == ALL else (name,)
    splits = find_splits(domain, classes, data_seed=data_seed, wanted=wanted)
    if not splits:
        raise InputError(f"'{domain.name}' has no labelled {name} split. Choose one with --split.")
    return splits


def _joined(splits: dict[str, Split], name: str) -> Split:
    if name != ALL:
        return splits[name]
    # Where scenes were too few to hold out, each was cut into blocks, which are put together again.
    scenes = {
        scene.name: scene._replace(region=scene.image.header.whole) if scene.image else scene
        for each in splits.values()
        for scene in each.scenes
    }
    return replace(next(iter(splits.values())), name=ALL, scenes=tuple(scenes.values()), notes=())


def _parts(
    split: Split,
    domains: Sequence[LearnedDomain],
    bands: int,
    given: Given,
    router: "SceneRouter | None",
    learned: str | None = None,
) -> list[Part]:
    images = [scene.image for scene in split.scenes if scene.image]
    chosen = choose_preprocessing(images, domains, bands, given, router)
    groups: dict[Preprocessing, list[Scene]] = defaultdict(list)
    for scene, preprocessing in zip(split.scenes, chosen, strict=True):
        groups[preprocessing].append(scene)
    return [
        Part(
            replace(
                split,
                domain=split.domain.model_copy(update={**vars(how.imagery), "scale": how.scale}),
                bands=bands,
                scenes=tuple(scenes),
            ),
            how.expert,
            learned,
        )
        for how, scenes in groups.items()
    ]
