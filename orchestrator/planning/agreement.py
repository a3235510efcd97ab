"""Whether a run's domains fit together: one order of bands, and no held-out scene trained on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from domains.discovery.overlaps import across_splits
from domains.discovery.splits import find_splits
from domains.errors import InputError
from domains.readers.profile import image_digests, misordered, tags_of
from domains.readers.reader import Reader
from domains.readers.scenes import GoneSplit, Split
from domains.readers.tags import Tagged, disagreements
from domains.readers.windows import Window
from domains.settings import Domain
from orchestrator.console import say
from orchestrator.planning.sequence import DomainStages
from orchestrator.stages import Stage
from orchestrator.store.bundle import LearnedDomain

_SET_BANDS = "Put them in one order with `bands`, which also overrules tags that are wrong."
_SHOWN = 10


def check_domains(new: Sequence[dict[str, Split]], old: Sequence[DomainStages]) -> None:
    """Raise InputError unless these domains' splits agree, also with the `old` ones of a bundle."""
    gone = [_as_learned(found) for found in new if isinstance(found["train"], GoneSplit)]
    new, old = [found for found in new if not isinstance(found["train"], GoneSplit)], [*old, *gone]
    learned = [each.learned for each in old if each.learned]
    splits = [split for found in new for split in found.values()]
    problems = [problem for found in new for problem in misordered(found.values())]
    if problems := problems or _leaks(splits, old):
        raise InputError("\n".join(list(dict.fromkeys(problems))[:_SHOWN]))

    unsettled = _tags(split for split in splits if not split.domain.bands)
    for one, other in disagreements(unsettled):
        raise InputError(f"domains: {other}, but {one}. {_SET_BANDS}")
    if problem := unlike_learned(unsettled, learned):
        raise InputError(f"domains: {problem}")
    # A public dataset's bands are known, whatever its files' tags say.
    chosen = _tags(s for s in splits if s.domain.bands and s.domain.format == "folder")
    if pair := next(disagreements([*unsettled, *chosen]), None):
        say(f"As `bands` is set, {pair[1]}, but {pair[0]}.")


def added_splits(
    domain: Domain, classes: Sequence[str], seed: int, parent: dict[str, Split]
) -> dict[str, Split]:
    """The scenes of a domain that adds to `parent`, with its values scaled as that one's are."""
    train = parent["train"]
    if not domain.range and (isinstance(train, GoneSplit) or train.range_from):
        limits = train.facts["range"] if isinstance(train, GoneSplit) else Reader(train).value_range
        if limits != [[0, 255]]:
            domain = domain.model_copy(update={"range": tuple(map(tuple, limits))})
    found = find_splits(domain, classes, data_seed=seed)
    for name in parent.keys() - {"train"} if not domain.may_overlap else ():
        for note in across_splits({domain.name: found["train"].scenes, name: parent[name].scenes}):
            raise InputError(f"{note} Remove those of '{domain.name}'.")
    return found


def _as_learned(found: dict[str, Split]) -> DomainStages:
    """What the stages that decoded a domain recorded of its images."""
    profiles = {
        name: getattr(split, "facts", {}).get("profile", {}) for name, split in found.items()
    }
    known = {
        key: {n: each.get(key, ()) for n, each in profiles.items()} for key in ("digests", "blocks")
    }
    known |= {key: profiles["train"].get(key, ()) for key in ("colours", "descriptions")}
    learned = LearnedDomain.model_validate({"name": found["train"].domain.name, **known})
    return DomainStages(learned.name, 0, 0, dict.fromkeys(found, Stage()), 1, learned)


def unlike_learned(tagged: Iterable[Tagged], domains: Iterable[LearnedDomain]) -> str | None:
    """The problem with the first of these whose tags disagree with each tagged domain's, if any."""
    learned = [Tagged(f"the learned '{d.name}'", d.colours, d.descriptions) for d in domains]
    learned = [each for each in learned if any(each.colours + each.descriptions)]
    for each in tagged if learned else ():
        if all(any(disagreements([known, each])) for known in learned):
            return f"{each}, but {learned[-1]}. {_SET_BANDS}"
    return None


def _tags(splits: Iterable[Split]) -> list[Tagged]:
    return [
        each._replace(source=f"'{split.domain.name}' ({each.source})")
        for split in splits
        for each in tags_of(split.scenes, split.domain.bands)
    ]


def _leaks(splits: Sequence[Split], old: Sequence[DomainStages]) -> list[str]:
    """A problem for each scene that one domain trains on and another is scored on."""
    # By an image's digest, and whether it is trained on. None stands for the whole image.
    uses: dict[tuple[str, bool], list[tuple[str, Window | None]]] = defaultdict(list)
    for domain in old:
        for name in domain.splits:
            place = f"a {name} scene of the learned '{domain.name}'"
            for digest, region in domain.learned.regions(name) if domain.learned else ():
                uses[digest, name == "train"].append((place, region))
    problems = []
    for split in splits:
        for scene in split.scenes:
            if not scene.image:
                continue
            (digest,), trains = image_digests([scene]), split.name == "train"
            place = f"{scene.image.path} ({split.domain.name} {split.name})"
            problems += [
                f"{other} and {place} are the same scene, which would inflate the scores. Remove "
                "one, or put both in split folders of one name."
                for other, region in uses.get((digest, not trains), ())
                if region is None or region.overlaps(scene.region)
            ]
            uses[digest, trains].append((place, scene.region))
    return problems
