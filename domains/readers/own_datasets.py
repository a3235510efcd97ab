"""A user's dataset of (image, mask) pairs, whose items are read as if they were files.

The driver reads each pair once, for its size and its hash. So a stage's key holds the pixels
themselves, whatever files the dataset's code opens.
"""

import inspect
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from domains.errors import InputError, suggest
from domains.readers.arrays import as_file, digest_of, image_values, mask_values
from domains.readers.headers import File
from domains.settings import SPLITS, Domain

PARTS = ("image", "mask")
WHOLE = "all"
"""Stands for the split of a dataset that comes in none."""

_TRIED_TWICE = 8
_PAIRS_HELD = 4
_ALIASES = {"valid": "val", "validation": "val"}
_MASK_KEYS = ("mask", "label", "labels", "target")
_NOT_THE_SAME = (
    "{} differs each time that it is read. Leave random augmentation out of the dataset: keepseg "
    "does its own (train.augment)."
)


class OwnDataset:
    """The datasets that a domain's `format` gives. It can be sent to a worker."""

    def __init__(self, domain: Domain) -> None:
        if domain.code is None:
            raise InputError(f"{domain.format} can be read only through an experiment file.")
        self.domain, self.code = domain, domain.code
        self._lock = threading.RLock()  # since a dataset need not be safe for threads
        self._datasets: dict[str, Any] = {}
        self._pairs: dict[tuple[str, int], tuple[np.ndarray, np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnDataset, (self.domain,)

    def sizes(self, splits: Iterable[str]) -> dict[str, int]:
        """The count of pairs in each of these splits that it has, or else in the `WHOLE`."""
        found = {split: self._dataset(split) for split in splits}
        if WHOLE in self._datasets:
            found = {WHOLE: self._datasets[WHOLE]}
        return {split: len(each) for split, each in found.items() if each is not None and len(each)}

    def describe(self, paths: Iterable[str]) -> tuple[dict[str, File], list[str]]:
        """As `digests.describe`, for paths that end in `split/index/part`."""
        files = {}
        for path in paths:
            split, index, part = path.split("/")[-3:]
            values = self.read(split, int(index))[PARTS.index(part)]
            item = _Item(self, split, int(index), part, digest_of(values))
            files[path] = as_file(path, values, item)
        self._pairs.clear()
        for file in list(files.values())[: 2 * _TRIED_TWICE]:
            assert file.array
            file.array()
        return files, []

    def read(self, split: str, index: int) -> tuple[np.ndarray, np.ndarray]:
        """An image and its mask, each H×W×bands."""
        with self._lock:
            if (split, index) not in self._pairs:
                if len(self._pairs) >= _PAIRS_HELD:
                    del self._pairs[next(iter(self._pairs))]
                self._pairs[split, index] = self._decode(split, index)
            return self._pairs[split, index]

    def _decode(self, split: str, index: int) -> tuple[np.ndarray, np.ndarray]:
        name, dataset = f"{self.domain.name}/{split}/{index}", self._dataset(split)
        try:
            with self.code.importable():
                item = dataset[index]
        except Exception as error:
            raise InputError(f"{name} cannot be read: {type(error).__name__}: {error}") from error
        if isinstance(item, Mapping) and "image" in item:
            item = item["image"], *(item[key] for key in _MASK_KEYS if key in item)
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError(f"{name} must be (image, mask), or a dict with those two keys.")
        mask = mask_values(item[1], f"{name}/mask")
        return image_values(item[0], f"{name}/image", not self.domain.range, mask.shape[:2]), mask

    def _dataset(self, split: str) -> Any:
        if split not in self._datasets and WHOLE not in self._datasets:
            with self.code.loaded() as given:
                self._open(given, split)
        return self._datasets.get(split)

    def _open(self, given: Any, split: str) -> None:
        """`given` is one dataset, several by split, or a function that returns either."""
        asked = False
        if callable(given) and (isinstance(given, type) or not hasattr(given, "__getitem__")):
            arguments, asked = self._arguments(given, split)
            try:
                given = given(**arguments)
            except Exception as error:
                if not (isinstance(error, KeyError) and error.args == (split,)):
                    raise InputError(
                        f"{self.code.setting}: {self.code.target} fails for '{split}' with "
                        f"{type(error).__name__}: {error}. For a split that it lacks, return None."
                    ) from error
                given = None
        found: dict[Any, Any] = {split if asked else WHOLE: given}
        if isinstance(given, Mapping):
            found = {split: None} | {_ALIASES.get(key, key): each for key, each in given.items()}
            for key in found.keys() - SPLITS:
                raise InputError(
                    f"{self.code.setting}: '{key}' is no split. {suggest(str(key), SPLITS)}"
                )
        for each in found.values():
            if each is not None and not (hasattr(each, "__len__") and hasattr(each, "__getitem__")):
                raise InputError(
                    f"{self.code.setting}: {self.code.target} gives a {type(each).__name__}. A "
                    "dataset needs __len__ and __getitem__."
                )
        self._datasets |= found

    def _arguments(self, function: Any, split: str) -> tuple[dict[str, Any], bool]:
        """What the function's parameters ask for, and whether one of them takes the split."""
        parameters = inspect.signature(function).parameters.values()
        path, variant = self.domain.path, self.domain.variant
        known = {"path": path, "root": path, "variant": variant, "split": split}
        arguments = {p.name: known[p.name] for p in parameters if known.get(p.name) is not None}
        others = [
            each.name
            for each in parameters
            if each.name not in known
            and each.default is each.empty
            and each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        # Under other names, the path comes first.
        unused = [value for value in (path, split) if value and value not in arguments.values()]
        arguments |= zip(others, unused, strict=False)
        return arguments, split in arguments.values()


@dataclass(frozen=True)
class _Item:
    source: OwnDataset
    split: str
    index: int
    part: str
    digest: str

    def __call__(self) -> np.ndarray:
        values = self.source.read(self.split, self.index)[PARTS.index(self.part)]
        if digest_of(values) != self.digest:
            name = f"{self.source.domain.name}/{self.split}/{self.index}/{self.part}"
            raise InputError(_NOT_THE_SAME.format(name))
        return values
