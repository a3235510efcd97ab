"""A run's domains in order, and which classes the model and each domain's labels have by then."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from domains.errors import InputError
from orchestrator.stages import Stage, Unlabelled

if TYPE_CHECKING:
    from orchestrator.store.bundle import LearnedDomain


@dataclass(frozen=True)
class DomainStages:
    """A domain in a run's sequence, with the data stage of each split that it has."""

    name: str
    bands: int
    size_in_bytes: int
    splits: dict[str, Stage]
    scale: float
    learned: LearnedDomain | None = None
    """How it was read, if it comes from a bundle."""
    dates: int = 1
    adds_to: str | None = None
    covers: tuple[int, ...] = ()
    """The classes that its training labels cover."""
    outputs: int = 2
    """How many classes a model needs for it."""
    is_step: bool = False
    """Whether it is a step of a protocol, whose held-out masks label every class."""


def class_counts(domains: Sequence[DomainStages]) -> list[int]:
    """The model's count of classes once it has learned each domain."""
    return list(accumulate((domain.outputs for domain in domains), max))


def unlabelled(domain: DomainStages, so_far: Sequence[DomainStages]) -> Unlabelled:
    """The classes that some domain so far has labelled, and that this one does not."""
    return tuple(sorted({n for each in so_far for n in each.covers}.difference(domain.covers)))


def unscored(count: int, covers: Collection[int], is_step: bool) -> Unlabelled:
    """Those of the first `count` classes that a domain's held-out masks may leave as background."""
    return () if is_step else tuple(number for number in range(count) if number not in covers)


def place_added_to(domains: Sequence[DomainStages], domain: DomainStages) -> int | None:
    """The place of the domain that this one adds to, if any."""
    return [each.name for each in domains].index(domain.adds_to) if domain.adds_to else None


def refuse_unscored_classes(
    domains: Sequence[DomainStages], domain: DomainStages, classes: Sequence[str]
) -> None:
    """More labels for a domain are scored on its masks, which must then know their classes."""
    if (place := place_added_to(domains, domain)) is None:
        return
    parent = domains[place]
    for number in unscored(len(classes), parent.covers, parent.is_step):
        if number in domain.covers:
            raise InputError(
                f"domain '{domain.name}' covers {classes[number]}, which the held-out masks of "
                f"'{parent.name}' do not. Remove `adds_to`, so that it is scored on its own."
            )
