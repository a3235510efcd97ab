"""The methods as a paper's code would have them, and with --tuned, as an expert would leave it.

    python script.py EXPERIMENT.json OUT [--tuned]

Tuned: 16-bit arithmetic, channels-last, data in memory, whole-batch flips, the optimiser's
fastest form, EWC's gradient added by hand, and a grid's runs spread over the cores.
"""

import copy
import os
import sys
from collections.abc import Iterator
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import shared
import torch
from torch import Tensor, nn
from torch.nn import functional

EXPERIMENT, RUNS = shared.read_experiment(sys.argv[1])
OUT, TUNED = Path(sys.argv[2]), "--tuned" in sys.argv
TRAIN, ONLINE = EXPERIMENT["train"], EXPERIMENT["setting"] == "online"
BF16 = TUNED and TRAIN["precision"] == "bf16"
SIZE = TRAIN["batch_size"]

held = cache(shared.read)


def batches(files: list[Path], size: int = SIZE, training: bool = False) -> Iterator[list[Tensor]]:
    """In training, the last batch is filled up, so that every tool takes the same steps."""
    if training:
        order = torch.randperm(len(files)).repeat(2)[: -(-len(files) // size) * size]
        files = [files[index] for index in order]
    if not TUNED:
        yield from torch.utils.data.DataLoader(shared.Files(files, training), size)
        return
    for start in range(0, len(files), size):
        images, masks = map(torch.stack, zip(*map(held, files[start : start + size]), strict=True))
        if training:
            chosen = torch.rand(len(masks)) < 0.5
            images[chosen], masks[chosen] = images[chosen].flip(-1), masks[chosen].flip(-1)
        images = shared.standardise(images).contiguous(memory_format=torch.channels_last)
        yield [images, masks.long()]


def calling(model: nn.Module) -> shared.Forward:
    def forward(images: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, BF16):
            return model(images).float()

    return forward


class Learner:
    def __init__(self, run: shared.Run) -> None:
        self.run, self.steps = run, 0
        self.model = shared.new_model(EXPERIMENT, run.seed)
        if TUNED:
            self.model.to(memory_format=torch.channels_last)
        self.forward = calling(self.model)
        self.optimizer = shared.new_optimizer(self.model, EXPERIMENT, TUNED)
        self.memory: list[Path] = []
        self.teacher: shared.Forward | None = None
        self.fisher: dict[Tensor, Tensor] = {}
        self.anchor: list[Tensor] = []

    def learn(self, new: list[Path]) -> None:
        self.model.train()
        files = self.memory + new if self.run.method == "er-pass" else new
        for _ in range(1 if ONLINE else TRAIN["epochs"]):
            for images, masks in batches(files, training=True):
                for _ in range(TRAIN["steps_per_batch"] if ONLINE else 1):
                    self.step(images, masks)
        self.model.eval()
        self.remember(new)

    def step(self, images: Tensor, masks: Tensor) -> None:
        if replays := self.run.method == "er" and self.memory:
            drawn = [self.memory[index] for index in torch.randperm(len(self.memory))[:SIZE]]
            old_images, old_masks = next(batches(drawn, len(drawn), training=True))
            images, masks = torch.cat([images, old_images]), torch.cat([masks, old_masks])
        logits = self.forward(images)
        loss = functional.cross_entropy(logits, masks) * (2 if replays else 1)
        if self.teacher:
            with torch.no_grad():
                lesson = (self.teacher(images) / 2).softmax(1)
            kl = functional.kl_div((logits / 2).log_softmax(1), lesson, reduction="sum")
            loss = loss + 2 * 4 * kl / masks.numel()
        if self.fisher and not TUNED:
            for (weight, fisher), anchor in zip(self.fisher.items(), self.anchor, strict=True):
                loss = loss + 10 / 2 * (fisher * (weight - anchor) ** 2).sum()
        self.optimizer.zero_grad()
        loss.backward()
        if self.fisher and TUNED:
            with torch.no_grad():
                for (weight, fisher), anchor in zip(self.fisher.items(), self.anchor, strict=True):
                    weight.grad.addcmul_(fisher, weight - anchor, value=10)
        self.optimizer.step()
        self.steps += 1

    def remember(self, new: list[Path]) -> None:
        pool, method = self.memory + new, self.run.method
        budget = int(self.run.ratio * len(pool))
        if method == "er":
            self.memory = [pool[index] for index in torch.randperm(len(pool))[:budget]]
        elif method == "er-pass":
            picks = shared.er_pass(self.model, self.forward, batches(pool), budget)
            self.memory = [pool[index] for index in picks]
        elif method == "lwf":
            self.teacher = calling(copy.deepcopy(self.model).requires_grad_(False))
        elif method == "ewc":
            sample = [new[index] for index in torch.randperm(len(new))[:256]]
            for images, masks in batches(sample, 1):
                self.model.zero_grad()
                functional.cross_entropy(self.forward(images), masks).backward()
                for weight in (w for w in self.model.parameters() if w.grad is not None):
                    if weight not in self.fisher:
                        self.fisher[weight] = torch.zeros_like(weight)
                    self.fisher[weight].addcmul_(weight.grad, weight.grad, value=1 / len(sample))
            self.anchor = [weight.detach().clone() for weight in self.fisher]


def do(run: shared.Run) -> None:
    learner, domains = Learner(run), EXPERIMENT["domains"]
    for domain in domains:
        if not ONLINE:
            learner.optimizer.state.clear()
        learner.learn(shared.files_of(domain, "train"))
        torch.save(learner.model.state_dict(), OUT / f"{'-'.join(map(str, run))}-{domain['name']}")
        tests = (batches(shared.files_of(each, "test")) for each in domains)
        scores = [shared.evaluate(learner.forward, test) for test in tests]
    shared.report(run, learner.steps, scores)


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    workers = min(cores, len(RUNS)) if TUNED else 1
    if workers == 1:
        for each in RUNS:
            do(each)
    else:
        with get_context("fork").Pool(workers, torch.set_num_threads, [cores // workers]) as pool:
            pool.map(do, RUNS[::-1], chunksize=1)  # the longest first
