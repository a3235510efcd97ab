"""Finding a model's tensors in a checkpoint, whatever wrapped it when it was saved."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from torch import nn

from domains.errors import InputError
from learning.models.network import Tensors

_COMPILED = re.compile(r"(?<![^.])_orig_mod\.")
# What a Lightning module or an average of weights holds beside its model, and no prediction reads.
_BESIDE = re.compile(r"loss|criterion|metric|^(class_weights?|pos_weight|n_averaged)$", re.I)
_COUNTER = "num_batches_tracked"
_MOST_PARTS, _SHOWN = 4, 3


@dataclass(frozen=True)
class Match:
    """The tensors of a checkpoint under a model's own names, and all that does not fit."""

    weights: Tensors
    missing: list[str]
    extra: list[str]
    misshapen: dict[str, tuple[tuple[int, ...], tuple[int, ...]]]
    """Each one's shape in the checkpoint, and in the model."""
    outside: list[str]
    """Tensors that were saved with the model, but not under its prefix."""
    prefix: str
    rivals: list[str]
    """Other prefixes under which the whole model is, with other values."""

    @property
    def problems(self) -> list[str]:
        """Each kind of misfit, with some of its tensors and its likely cause."""
        if not self.weights and not self.misshapen:
            return [
                f"None of its tensors ({_some(self.extra + self.outside)}) is one of the model's "
                f"({_some(self.missing)}). Likely cause: another model.arch or model.encoder."
            ]
        found = []
        if self.rivals:
            prefixes = ", ".join(f"'{each}'" for each in [self.prefix, *self.rivals])
            found.append(f"It holds several models: {prefixes}. Choose one with --prefix.")
        if self.missing:
            found.append(
                f"It lacks {_some(self.missing)}. Likely cause: {self._why(self.missing)}."
            )
        if self.extra:
            cause = self._why(self.extra)
            found.append(f"The model has no {_some(self.extra)}. Likely cause: {cause}.")
        if self.misshapen:
            shapes = (f"{n} ({list(a)}, and not {list(b)})" for n, (a, b) in self.misshapen.items())
            found.append(
                f"It has other shapes for {_some(shapes)}. Likely cause: {self._why_shaped()}."
            )
        if self.outside and not found:
            found.append(
                f"Beside the model, it holds {_some(self.outside)}. Likely cause: a wrapper with "
                "layers of its own, or with a mean and a std, which belong in model.mean and "
                f"model.std. To pass over them, add --prefix {self.prefix}"
            )
        return found

    def _why(self, names: list[str]) -> str:
        if all("aux" in name or name.startswith("classification_head") for name in names):
            return "an auxiliary head that only one of the two has, such as aux_loss=True adds"
        if all(name.endswith(("running_mean", "running_var")) for name in names):
            return "only the parameters were saved, and not the whole state_dict()"
        if names is self.missing and not self.extra and not self.misshapen:
            return "only a part of the model was saved, or it had fewer layers than this one"
        return "another model.arch, model.encoder or model.options"

    def _why_shaped(self) -> str:
        pairs = [pair for pair in self.misshapen.values() if len(pair[0]) == len(pair[1])]
        if len(pairs) == len(self.misshapen) and not (self.missing or self.extra):
            if len({(a[0], b[0]) for a, b in pairs}) == 1 and all(a[1:] == b[1:] for a, b in pairs):
                return f"it gives {pairs[0][0][0]} logits, so `classes` must list that many"
            if bands := self.bands:
                return f"it takes {bands} bands. Set the domains' `bands`"
        if any("pos_embed" in name or "position" in name for name in self.misshapen):
            return "it was built for another size, which model.options.img_size often sets"
        return "another width or depth, in model.encoder or model.options"

    @property
    def bands(self) -> int | None:
        """The checkpoint's count of bands, if one kernel differs from the model's in only that."""
        kernels = [(a, b) for a, b in self.misshapen.values() if len(a) == len(b) == 4]
        counts = {a[1] for a, b in kernels if a[0] == b[0] and a[2:] == b[2:]}
        return counts.pop() if len(counts) == 1 else None


def match(groups: Mapping[str, Tensors], module: nn.Module, prefix: str | None = None) -> Match:
    """Pair a checkpoint's tensors with the module's. With `prefix`, all others are passed over."""
    wanted = module.state_dict()
    saved = {
        _COMPILED.sub("", place + name): (place, tensor)
        for place, group in groups.items()
        for name, tensor in group.items()
    }
    if prefix:
        start = re.compile(rf"(.*\.)??{re.escape(_COMPILED.sub('', prefix).strip('.'))}\.")
        if not (chosen := {name: each for name, each in saved.items() if start.match(name)}):
            raise InputError(f"--prefix: no name has '{prefix}'. There are {_some(saved)}.")
        saved = chosen
    (theirs, ours), others = _prefixes(saved, wanted)
    found = {ours + n[len(theirs) :]: each for n, each in saved.items() if n.startswith(theirs)}
    places = {place for name, (place, _) in found.items() if name in wanted}
    tensors = {
        name: tensor for name, (place, tensor) in found.items() if place in places or not places
    }
    misshapen = {
        name: (tuple(tensors[name].shape), tuple(value.shape))
        for name, value in wanted.items()
        if name in tensors and tensors[name].shape != value.shape and not name.endswith(_COUNTER)
    }
    # Safetensors holds a tensor that two layers share only once.
    shared = {value.data_ptr(): tensors[name] for name, value in wanted.items() if name in tensors}
    weights = {
        name: tensors.get(name, shared[value.data_ptr()])
        for name, value in wanted.items()
        if value.data_ptr() in shared and name not in misshapen
    }

    def differs(other: str) -> bool:
        pairs = (
            (saved[other + name[len(ours) :]][1], tensors[name])
            for name in tensors.keys() & wanted.keys()
        )
        return any(not one.equal(another) for one, another in pairs)

    beside = [
        name
        for name, (place, _) in saved.items()
        if place in places and not name.startswith((theirs, *others))
    ]
    return Match(
        weights,
        missing=[
            name
            for name in wanted
            if name not in weights and name not in misshapen and not name.endswith(_COUNTER)
        ],
        extra=[n for n in tensors if n not in wanted and not _BESIDE.search(n.split(".")[0])],
        misshapen=misshapen,
        outside=[name for name in beside if not _BESIDE.search(name.removeprefix(min(places)))],
        prefix=theirs,
        rivals=list(filter(differs, others)),
    )


def _prefixes(saved: Iterable[str], wanted: Iterable[str]) -> tuple[tuple[str, str], list[str]]:
    """The checkpoint's prefix and the model's, without which the most names agree.

    Also returns the checkpoint's other prefixes under which just the same names are.
    """
    ours = defaultdict(list)
    for name in wanted:
        for start, rest in _cuts(name):
            ours[rest].append(start)
    agreeing = defaultdict(set)
    for name in saved:
        for start, rest in _cuts(name):
            # A last part alone, such as `weight`, is in every layer, and says nothing.
            for own in ours.get(rest, ()) if "." in rest else {""} & {*ours.get(rest, ())}:
                agreeing[start, own].add(own + rest)
    ranked = sorted(agreeing, key=lambda pair: (-len(agreeing[pair]), len(pair[0] + pair[1])))
    if not ranked:
        return ("", ""), []
    best = ranked[0]
    others = (p for p in ranked[1:] if p[1] == best[1] and agreeing[p] == agreeing[best])
    return best, [start for start, _ in others]


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    yield "", name
    for dot in list(re.finditer(r"\.", name))[:_MOST_PARTS]:
        yield name[: dot.end()], name[dot.end() :]


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _SHOWN:,} more" if len(listed) > _SHOWN else ""
    return ", ".join(listed[:_SHOWN]) + more
