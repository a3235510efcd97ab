"""A user's dataset gives the patches that the same pairs would as files."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from domains.code import Code
from domains.discovery.splits import find_splits
from domains.errors import InputError
from domains.patches.cutting import Patches, write_patches
from domains.settings import Cut, Domain
from tests.shared import ROOT

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(6, 16, 24, 3), dtype=np.uint8)
MASKS = RNG.integers(3, size=(6, 16, 24), dtype=np.uint8)
PAIRS, CLASSES = list(zip(IMAGES, MASKS, strict=True)), ("a", "b", "c")


def splits_of(given, **settings):
    code = Code.of(given, ROOT, "format")
    domain = Domain(name="own", format=code.target, code=code, **settings)
    return find_splits(domain, CLASSES, data_seed=0)


def cut(split, folder):
    write_patches(pickle.loads(pickle.dumps(split)), Cut(size=8, stride=8), folder, threads=2)
    return Patches(folder)


FORMS = {
    "arrays": lambda image, mask: (image, mask),
    "pictures": lambda image, mask: (Image.fromarray(image), Image.fromarray(mask)),
    "tensors": lambda x, y: (torch.tensor(x).permute(2, 0, 1) / 255, torch.tensor(y).long()[None]),
    "bands first": lambda image, mask: (image.transpose(2, 0, 1) * 1.0, mask * 1.0),
    "dict": lambda x, y: {"image": torch.tensor(x).permute(2, 0, 1), "mask": y, "crs": None},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_usual_form_gives_the_same_patches_and_key(form, tmp_path):
    pairs = [FORMS[form](*pair) for pair in PAIRS]
    split = splits_of({"train": pairs[:4], "val": pairs[4:]})["train"]
    patches = cut(split, tmp_path)
    assert len(patches) == 4 * 6
    np.testing.assert_array_equal(patches[7][0], IMAGES[1, :8, 8:16])
    np.testing.assert_array_equal(patches[7][1], MASKS[1, :8, 8:16])
    assert (
        split.fingerprint == splits_of({"train": PAIRS[:4], "val": PAIRS[4:]})["train"].fingerprint
    )


def test_one_changed_pixel_changes_the_key(tmp_path):
    def load(path):
        return list(zip(np.load(path / "images.npy"), MASKS, strict=True))

    keys = set()
    for value in (0, 1):
        images = IMAGES.copy()
        images[:, 0, 0, 0] = value
        np.save(tmp_path / "images.npy", images)
        keys.add(splits_of(load, path=tmp_path)["train"].fingerprint)
    assert len(keys) == 2


BY_SPLIT = {"train": PAIRS[:3], "val": PAIRS[3:5], "test": PAIRS[5:]}


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        (lambda split: BY_SPLIT[split], [3, 2, 1]),
        (lambda folder, which: BY_SPLIT[which], [3, 2, 1]),
        (lambda split, path: {"train": PAIRS[:3], "val": PAIRS[3:]}[split], [3, 3]),
        (lambda: BY_SPLIT, [3, 2, 1]),
        (lambda split: PAIRS if split == "train" else None, None),
        (PAIRS, None),
    ],
)
def test_splits_are_the_datasets_or_are_held_out(given, sizes, tmp_path):
    found = [len(split.scenes) for split in splits_of(given, path=tmp_path).values()]
    assert found == sizes or (sizes is None and sum(found) == 6 and len(found) > 1)


def test_what_pytorch_ignores_is_ignored(tmp_path):
    pairs = [(image, np.where(mask == 2, -100, mask.astype(int))) for image, mask in PAIRS]
    masks = cut(splits_of(pairs)["train"], tmp_path).masks
    assert set(np.unique(masks)) == {0, 1, 255}


class Flipping(list):
    def __getitem__(self, index):
        self.reads = getattr(self, "reads", 0) + 1
        return np.roll(PAIRS[index][0], self.reads, 1), PAIRS[index][1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Flipping(range(6)), "differs each time that it is read"),
        ([(image / 64 - 2, mask) for image, mask in PAIRS], "If it was standardised"),
        ([(image, mask / 255) for image, mask in PAIRS], "holds fractions"),
        ([(image, mask[:8]) for image, mask in PAIRS], "is 24 × 8 pixels, but its image"),
        ({"train": PAIRS[:3], "dev": PAIRS[3:]}, "'dev' is no split"),
        (list(IMAGES), r"must be \(image, mask\)"),
        (lambda split: PAIRS, "are the same scene"),
        (lambda split: iter(PAIRS), "needs __len__ and __getitem__"),
        (lambda split: 1 / 0, "fails for 'train' with ZeroDivisionError"),
    ],
)
def test_a_dataset_that_cannot_serve_is_refused_with_the_cause(given, message):
    with pytest.raises(InputError, match=message):
        splits_of(given)
