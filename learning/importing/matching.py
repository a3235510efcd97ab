"""Finding a model's tensors in a checkpoint, whatever wrapped it when it was saved."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from torch import nn

from domains.errors import InputError
from learning.models.network import Tensors

_COMPILED = re.compile(r"(?<![^.])_orig_mod\.")
# What a Lightning module, an average of weights or smp's `aux_params` adds, and no mask depends on.
_BESIDE = re.compile(
    r"loss|criterion|metric|^(class_weights?|pos_weight|n_averaged|classification_head)$", re.I
)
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
    outside: list[str] = field(default_factory=list)
    """Tensors that were saved with the model, but not under its prefix."""
    prefix: str = ""
    rivals: list[str] = field(default_factory=list)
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
            prefixes = _listed([self.prefix, *self.rivals])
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
        if all("aux" in name for name in names):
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
    groups = {
        place: {_COMPILED.sub("", place + name): tensor for name, tensor in group.items()}
        for place, group in groups.items()
    }
    saved = {name: tensor for group in groups.values() for name, tensor in group.items()}
    ours, (theirs, *others) = _prefixes(saved, module)
    if prefix is not None:
        theirs, others = _chosen(prefix, [theirs, *others], groups)

    def under(start: str, tensors: Tensors) -> Tensors:
        return {ours + n[len(start) :]: each for n, each in tensors.items() if n.startswith(start)}

    wanted = module.state_dict()
    place = max(groups, key=lambda each: len(under(theirs, groups[each]).keys() & wanted.keys()))
    # A name belongs to the longest prefix that it has.
    starts = sorted([theirs, *others], key=len, reverse=True)
    own = {
        name: tensor
        for name, tensor in groups[place].items()
        if next(filter(name.startswith, starts), theirs) == theirs
    }
    found = _compared(under(theirs, own), wanted)
    if prefix is not None:
        return found

    def differs(other: str) -> bool:
        pairs = ((found.weights.get(n, each), each) for n, each in under(other, saved).items())
        return not all(one.equal(another) for one, another in pairs)

    beside = (name.removeprefix(place) for name in own if not name.startswith(theirs))
    outside = [name for name in beside if not _BESIDE.search(name)]
    return replace(found, prefix=theirs, outside=outside, rivals=list(filter(differs, others)))


def _compared(tensors: Tensors, wanted: Tensors) -> Match:
    needed = [name for name in wanted if not name.endswith(_COUNTER)]
    misshapen = {
        name: (tuple(tensors[name].shape), tuple(wanted[name].shape))
        for name in needed
        if name in tensors and tensors[name].shape != wanted[name].shape
    }
    # Safetensors holds a tensor that two layers share only once.
    shared = {value.data_ptr(): tensors[name] for name, value in wanted.items() if name in tensors}
    weights = {
        name: tensors.get(name, shared[value.data_ptr()])
        for name, value in wanted.items()
        if value.data_ptr() in shared and name not in misshapen
    }
    missing = [name for name in needed if name not in weights and name not in misshapen]
    extra = [n for n in tensors if n not in wanted and not _BESIDE.search(n.split(".")[0])]
    return Match(weights, missing, extra, misshapen)


def _prefixes(saved: Iterable[str], module: nn.Module) -> tuple[str, list[str]]:
    """The model's prefix and the checkpoint's, without which the most names agree.

    The checkpoint's is followed by any others under which the same weights are.
    """
    ours = defaultdict(list)
    for name in module.state_dict():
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
        return "", [""]
    own, weights = ranked[0][1], agreeing[ranked[0]] & dict(module.named_parameters()).keys()
    return own, [pair[0] for pair in ranked if pair[1] == own and agreeing[pair] >= weights]


def _chosen(prefix: str, starts: list[str], places: Iterable[str]) -> tuple[str, list[str]]:
    """The shortest of `starts` that begins with the user's prefix, as a whole or within a group."""
    named = f"{_COMPILED.sub('', prefix).strip('.')}.".lstrip(".")
    for start in sorted(starts, key=len):
        if start.startswith((named, *(place + named for place in places))):
            return start, [other for other in starts if other != start]
    raise InputError(f"--prefix: no model is under '{prefix}'. Use one of: {_listed(starts)}.")


def _listed(prefixes: Iterable[str]) -> str:
    return ", ".join(f"'{each or '.'}'" for each in prefixes)


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    yield "", name
    for dot in list(re.finditer(r"\.", name))[:_MOST_PARTS]:
        yield name[: dot.end()], name[dot.end() :]


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _SHOWN:,} more" if len(listed) > _SHOWN else ""
    return ", ".join(listed[:_SHOWN]) + more
