"""The types that declare a public dataset, and the mapping of its classes to the user's."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from domains.errors import InputError

# A mask value or "#RRGGBB" -> the dataset's name for it, then ever broader names for the same
# thing, joined by " > ". A chain that ends in "ignore" is never taken for background.
Legend = Mapping[int, str] | Mapping[str, str]

# Where only a challenge's server holds the test labels, the validation split stands in for them.
VAL_IS_TEST = {"train": "train", "val": "test"}


@dataclass(frozen=True)
class Variant:
    """One release or label set. Patterns match the end of a path, whatever its case.

    Their named groups pair an image with its mask, except `split`, which names the split's folder.
    With no `images`, the files are paired as a user's own are, if one matches each of `masks`.
    """

    images: Mapping[str, tuple[int, ...] | None]  # pattern -> its bands; the first found is read
    masks: tuple[str, ...]  # for each scene, the first found is read
    legend: Legend
    splits: Mapping[str, str] = field(default_factory=dict)  # folder or scene id -> our split
    test_list: str | None = None  # the file that names the test scenes; the others are for training


@dataclass(frozen=True)
class Dataset:
    """Where a dataset keeps its files, what its masks mean, and how it is split."""

    variants: Mapping[str, Variant]  # unless the user chooses, the first found is read
    must_choose: str | None = None  # what to tell the user, if files cannot tell variants apart
    threshold: bool = False  # colours are pure, and some masks were saved with noise
    partly_labelled: bool = False  # images without masks are normal
    flawed: bool = False  # the download has unpaired or ill-sized files, which are skipped

    def choose(self, name: str | None) -> Mapping[str, Variant]:
        """The named variant, or all of them if there is no name and the files can tell."""
        if name and name in self.variants:
            return {name: self.variants[name]}
        if name is not None:
            raise InputError(f"unknown variant '{name}'. Use one of: {', '.join(self.variants)}.")
        if self.must_choose:
            raise InputError(self.must_choose)
        return self.variants

    def labelled(
        self, variant: str | None, classes: Sequence[str], given: Mapping[str, str]
    ) -> set[str]:
        """Those of `classes` that cannot lie in its background. With no background, that is all."""
        found = set[str]()
        for each in self.choose(variant).values():
            with suppress(InputError):  # which reading it will raise
                found.update(map_legend(each.legend, classes, given).values())
        return found if found and plain(classes[0]) == "background" else set(classes)

    def own_classes(self) -> list[str]:
        """The classes of the first variant, under the names that the most datasets share."""
        chains = (
            chain.split(" > ") for chain in next(iter(self.variants.values())).legend.values()
        )
        return list(dict.fromkeys(chain[-1] for chain in chains if chain[-1] != "ignore"))

    def class_names(self) -> set[str]:
        """Every class name in the legends of all variants, broader names included."""
        chains = (chain for variant in self.variants.values() for chain in variant.legend.values())
        return {name for chain in chains for name in chain.split(" > ")} - {"ignore"}


def plain(name: str) -> str:
    """A name in lower case, without punctuation or a final `s`, for comparing spellings."""
    return re.sub(r"[\W_]+|s$", "", name.lower())


def map_legend(legend: Legend, classes: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    """Map each mask value of a dataset to one of `classes`, or to "ignore".

    `given` is the user's own `labels`, which take precedence.
    """
    by_name = {plain(name): name for name in (*classes, "ignore")}
    rest = by_name.get("background", "ignore")
    if len(classes) == 2 and not any(
        plain(classes[0]) in map(plain, chain.split(" > ")) for chain in legend.values()
    ):
        rest = classes[0]
    labels = {}
    for value, chain in legend.items():
        names = chain.split(" > ")
        offers = [given.get(name) for name in names] + [by_name.get(plain(name)) for name in names]
        labels[str(value)] = next(filter(None, offers), rest)
    labels |= {key: name for key, name in given.items() if re.match(r"#|-?\d+$", key)}
    if set(labels.values()) <= {rest, "ignore"}:
        own = ", ".join(dict.fromkeys(chain.split(" > ")[0] for chain in legend.values()))
        raise InputError(
            f"none of `classes` is a class of this dataset, which has: {own}. "
            "Use those names, or map them to yours in `labels`."
        )
    return labels
