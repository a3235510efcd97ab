"""The methods as a paper's code would have them, and with --tuned, as an expert would leave it.

    python script.py EXPERIMENT.json OUT [--tuned] [--device cuda]

Tuned: 16-bit arithmetic, channels-last, data in memory, whole-batch flips, the optimiser's
fastest form, EWC's gradient added by hand, and a grid's runs spread over processes.

With --device it is as written for a GPU, which `cpu` rehearses. Plain then reads through workers
and pinned memory. Tuned decodes on every core, holds the data on the card, uses foreach kernels,
and never waits for the card within an epoch. Neither compiles, or captures a CUDA graph.
"""

import argparse
import copy
import gc
import os
import resource
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing import active_children, get_context
from pathlib import Path
from typing import Any

import shared
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("experiment")
parser.add_argument("out", type=Path)
parser.add_argument("--tuned", action="store_true")
parser.add_argument("--device", choices=["cuda", "cpu"])
given = parser.parse_args()

EXPERIMENT, RUNS = shared.read_experiment(given.experiment)
OUT, TUNED = given.out, given.tuned
FOR_A_GPU, DEVICE = given.device is not None, torch.device(given.device or "cpu")
TRAIN, ONLINE = EXPERIMENT["train"], EXPERIMENT["setting"] == "online"
BF16 = TUNED and TRAIN["precision"] == "bf16"
FOREACH = TUNED and FOR_A_GPU  # on a CPU it is slower
SIZE = TRAIN["batch_size"]
CROP = EXPERIMENT["patch"]["size"] if "crop" in TRAIN["augment"] else None
CORES = len(os.sched_getaffinity(0))
LOADER_WORKERS = min(CORES, 8) if FOR_A_GPU else 0
PROCESSES_ON_A_GPU = 9  # the grid of 18 in two rounds

torch.backends.cudnn.benchmark = True
# A loader's worker cannot call CUDA, and so must not collect tensors that it was forked with.
os.register_at_fork(after_in_child=gc.freeze)

held: dict[Path, tuple[Tensor, Tensor]] = {}


def hold(files: list[Path]) -> None:
    """Decode onto the device the files that are not there yet."""
    missing = [file for file in files if file not in held]
    with ThreadPoolExecutor(CORES) as pool:
        decoded = (pool.map if FOR_A_GPU else map)(shared.read, missing)
        for file, (image, mask) in zip(missing, decoded, strict=True):
            held[file] = image.to(DEVICE), mask.to(DEVICE)


def new_loader(dataset: Dataset, workers: int, **batching: Any) -> DataLoader:
    return DataLoader(
        dataset,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        persistent_workers=workers > 0,
        pin_memory=DEVICE.type == "cuda",
        **batching,
    )


def sent(loader: Iterable[list[Tensor]]) -> Iterator[list[Tensor]]:
    return ([part.to(DEVICE, non_blocking=True) for part in batch] for batch in loader)


def prepare_batch(images: Tensor, masks: Tensor, flips: bool) -> list[Tensor]:
    """`shared.prepare` for a whole batch of N×H×W×3 images, on their device."""
    if flips:
        chosen = torch.rand(len(masks), 1, 1, device=DEVICE) < 0.5
        images = torch.where(chosen[..., None], images.flip(2), images)
        masks = torch.where(chosen, masks.flip(2), masks)
    images = shared.standardise(images.permute(0, 3, 1, 2))
    return [images.contiguous(memory_format=torch.channels_last), masks.long()]


class Sampler:
    """Each batch's places in the files, and after them in the `replayed` ones."""

    def __init__(self, files: int, replayed: int, size: int, training: bool) -> None:
        self.files, self.replayed, self.size, self.training = files, replayed, size, training

    def __len__(self) -> int:
        return -(-self.files // self.size)

    def __iter__(self) -> Iterator[list[int]]:
        """In training, the last batch is filled up, so that every tool takes the same steps."""
        order = torch.arange(self.files)
        if self.training:
            order = torch.randperm(self.files).repeat(2)[: len(self) * self.size]
        for batch in order.split(self.size):
            yield batch.tolist() + (self.files + torch.randperm(self.replayed)[:SIZE]).tolist()


class Batches:
    """Batches on the device. Each pass over them is an epoch."""

    def __init__(
        self,
        files: list[Path],
        size: int = SIZE,
        training: bool = False,
        replayed: list[Path] | None = None,
    ) -> None:
        self.files, self.training = files + (replayed or []), training
        self.side = CROP if training else None
        self.sampler = Sampler(len(files), len(replayed or []), size, training)
        if TUNED:
            hold(self.files)
        else:
            dataset = shared.Files(self.files, training, self.side)
            workers = min(LOADER_WORKERS, len(self.sampler))
            self.loader = new_loader(dataset, workers, batch_sampler=self.sampler)

    def __iter__(self) -> Iterator[list[Tensor]]:
        return map(self.gather, self.sampler) if TUNED else sent(self.loader)

    def gather(self, places: list[int]) -> list[Tensor]:
        crops = [shared.crop(*held[self.files[place]], self.side) for place in places]
        images = torch.stack([image.permute(1, 2, 0) for image, _ in crops])
        return prepare_batch(images, torch.stack([mask for _, mask in crops]), self.training)


@cache
def tests() -> list[Batches]:
    return [Batches(shared.files_of(domain, "test")) for domain in EXPERIMENT["domains"]]


class Simulated(Dataset):
    """A crop of a `streets` frame for each real frame of the stream. Tuned, it stays in bytes."""

    def __init__(self, seed: int) -> None:
        # Only this row needs keepseg's source.
        from domains.readers.labels import class_table
        from domains.simulators.settings import StreetsOptions, match_classes
        from domains.simulators.streets import Streets

        grid = EXPERIMENT["grid"]
        [self.frame], [pairs] = grid["method.simulator.frame"], grid["method.simulator.classes"]
        self.seed, self.streets = seed, Streets(StreetsOptions())
        self.table = class_table(match_classes(Streets.classes, EXPERIMENT["classes"], pairs))
        counts = (len(shared.files_of(domain, "train")) for domain in EXPERIMENT["domains"])
        self.frames = sum(-(-count // SIZE) * SIZE for count in counts)

    def __len__(self) -> int:
        return self.frames

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, mask = self.streets.render(self.seed, index, *self.frame)
        frame = torch.tensor(image).permute(2, 0, 1), torch.from_numpy(self.table[mask])
        image, mask = shared.crop(*frame, CROP)
        return (image.permute(1, 2, 0), mask) if TUNED else shared.prepare(image, mask, flips=True)


def simulated_batches(seed: int) -> Iterator[list[Tensor]]:
    """The workers start at once, and render ahead across domains."""
    batches = sent(new_loader(Simulated(seed), max(1, CORES - 2), batch_size=SIZE))
    return (prepare_batch(*batch, flips=True) for batch in batches) if TUNED else batches


def calling(model: nn.Module) -> shared.Forward:
    def forward(images: Tensor) -> Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, BF16):
            return model(images).float()

    return forward


class Learner:
    def __init__(self, run: shared.Run) -> None:
        self.run, self.steps = run, 0
        self.simulated = simulated_batches(run.seed) if run.method.endswith("+sim") else None
        self.model = shared.new_model(EXPERIMENT, run.seed).to(DEVICE)
        if TUNED:
            self.model.to(memory_format=torch.channels_last)
        self.forward = calling(self.model)
        self.optimizer = shared.new_optimizer(self.model, EXPERIMENT, TUNED, FOREACH)
        self.memory: list[Path] = []
        self.teacher: shared.Forward | None = None
        self.fisher: dict[Tensor, Tensor] = {}
        self.anchor: list[Tensor] = []

    def learn(self, new: list[Path]) -> None:
        self.model.train()
        files = self.memory + new if self.run.method == "er-pass" else new
        replayed = self.memory if self.run.method == "er" else []
        epoch = Batches(files, training=True, replayed=replayed)
        for _ in range(1 if ONLINE else TRAIN["epochs"]):
            for batch in epoch:
                if self.simulated:
                    batch = list(map(torch.cat, zip(batch, next(self.simulated), strict=True)))
                for _ in range(TRAIN["steps_per_batch"] if ONLINE else 1):
                    self.step(*batch)
        self.model.eval()
        self.remember(new)

    def step(self, images: Tensor, masks: Tensor) -> None:
        logits = self.forward(images)
        # A replayed or simulated batch adds its own mean loss.
        loss = functional.cross_entropy(logits, masks, ignore_index=255)
        loss = loss * (2 if len(masks) > SIZE else 1)
        if self.teacher:
            with torch.no_grad():
                lesson = (self.teacher(images) / 2).softmax(1)
            kl = functional.kl_div((logits / 2).log_softmax(1), lesson, reduction="sum")
            loss = loss + 0.1 * 4 * kl / masks.numel()
        if self.fisher and not TUNED:
            for (weight, fisher), anchor in zip(self.fisher.items(), self.anchor, strict=True):
                loss = loss + 10 / 2 * (fisher * (weight - anchor) ** 2).sum()
        self.optimizer.zero_grad()
        loss.backward()
        if self.fisher and TUNED:
            self.add_ewc_gradient()
        self.optimizer.step()
        self.steps += 1

    @torch.no_grad()
    def add_ewc_gradient(self) -> None:
        weights, fishers = list(self.fisher), list(self.fisher.values())
        if FOREACH:
            moved = torch._foreach_sub(weights, self.anchor)
            torch._foreach_addcmul_([weight.grad for weight in weights], fishers, moved, value=10)
        else:
            for weight, fisher, anchor in zip(weights, fishers, self.anchor, strict=True):
                weight.grad.addcmul_(fisher, weight - anchor, value=10)

    def remember(self, new: list[Path]) -> None:
        pool, method = self.memory + new, self.run.method
        budget = int(self.run.ratio * len(pool))
        if method == "er":
            self.memory = [pool[index] for index in torch.randperm(len(pool))[:budget]]
        elif method == "er-pass":
            picks = shared.er_pass(self.model, self.forward, Batches(pool), budget)
            self.memory = [pool[index] for index in picks]
        elif method == "lwf":
            self.teacher = calling(copy.deepcopy(self.model).requires_grad_(False))
        elif method == "ewc":
            sample = [new[index] for index in torch.randperm(len(new))[:256]]
            for images, masks in Batches(sample, 1):
                self.model.zero_grad()
                functional.cross_entropy(self.forward(images), masks).backward()
                if not self.fisher:
                    reached = (w for w in self.model.parameters() if w.grad is not None)
                    self.fisher = {weight: torch.zeros_like(weight) for weight in reached}
                fishers, gradients = list(self.fisher.values()), [w.grad for w in self.fisher]
                torch._foreach_addcmul_(fishers, gradients, gradients, value=1 / len(sample))
            self.anchor = [weight.detach().clone() for weight in self.fisher]


def do(run: shared.Run) -> None:
    learner, domains = Learner(run), EXPERIMENT["domains"]
    for domain in domains:
        if not ONLINE:
            learner.optimizer.state.clear()
        learner.learn(shared.files_of(domain, "train"))
        torch.save(learner.model.state_dict(), OUT / f"{'-'.join(map(str, run))}-{domain['name']}")
        scores = [shared.evaluate(learner.forward, test) for test in tests()]
    shared.report(run, learner.steps, scores)


def main() -> None:
    workers = min(CORES, len(RUNS), PROCESSES_ON_A_GPU if FOR_A_GPU else CORES) if TUNED else 1
    if workers == 1:
        for each in RUNS:
            do(each)
    else:
        context = get_context("spawn" if FOR_A_GPU else "fork")
        with ProcessPoolExecutor(
            workers, context, torch.set_num_threads, (CORES // workers,)
        ) as pool:
            list(pool.map(do, RUNS[::-1]))  # the longest first


if __name__ == "__main__":
    # With pinned memory, torch keeps each persistent worker's pipes open until the exit, which in
    # a grid is over 1,024 files. There it waits 5 s for each worker that is still alive.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        main()
    finally:
        for worker in active_children():
            worker.terminate()
