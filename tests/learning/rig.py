"""A tiny network and data for it, with no Ray and no disk."""

import numpy as np
import torch

from domains.code import Code
from learning.batches.data import Arrays
from learning.models.network import Network
from learning.settings import Model, ModelSpec, Train
from tests.shared import ROOT
from tests.tiny import MODEL

torch.set_num_threads(1)  # at this size, more only wait for each other
CPU = torch.device("cpu")


def blueprint(classes=2, precision="fp32", bands=3, **model):
    model = Model(**(model or MODEL))
    own = (
        {"code": Code.find(model.arch, {}, ROOT, "model.arch"), "side": 32} if model.is_own else {}
    )
    return ModelSpec(model=model, bands=bands, classes=classes, precision=precision, **own)


def network(classes=2, seed=0, device=CPU, **settings):
    torch.manual_seed(seed)
    return Network(blueprint(classes, **settings), device)


def patches(count=8, classes=2, side=16, seed=0, bands=3):
    rng = np.random.default_rng(seed)
    masks = np.kron(rng.integers(classes, size=(count, 4, 4)), np.ones((side // 4,) * 2, int))
    images = rng.integers(0, 60, (count, side, side, bands)) + masks[..., None] * (180 // classes)
    return Arrays(images.astype(np.uint8), masks.astype(np.uint8))


class Kept:
    """Checkpoints in memory: one is written before every step."""

    def __init__(self, content=None, every_step=True):
        self.written, self._content, self._due = [], content, every_step

    def due(self):
        return self._due

    def write(self, content):
        self.written.append(content)

    def read(self):
        return self._content


def same_weights(first, second):
    a, b = first.module.state_dict(), second.module.state_dict()
    return all(torch.equal(a[name], b[name]) for name in a)


def ignore(*_):
    pass


def only_loss(name):
    """Settings with this one term, even if it may not stand alone."""
    return Train().model_copy(update={"loss": {name: 1.0}})
