"""The methods on Avalanche as it ships. ER-PASS, which it lacks, is `Naive` on a merged dataset.

python with_avalanche.py EXPERIMENT.json OUT
"""

import sys
from pathlib import Path

import shared
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.scenarios.online import split_online_stream
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.benchmarks.utils import _make_taskaware_classification_dataset as with_tasks
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin, LwFPlugin, ReplayPlugin
from avalanche.training.storage_policy import ReservoirSamplingBuffer
from torch.utils.data import DataLoader

EXPERIMENT, RUNS = shared.read_experiment(sys.argv[1])
OUT = Path(sys.argv[2])
TRAIN, ONLINE = EXPERIMENT["train"], EXPERIMENT["setting"] == "online"
SIZE = TRAIN["batch_size"]


def dataset(files: list[Path]) -> AvalancheDataset:
    """Avalanche wants a class for each example, and LwF distils the classes that it finds there."""
    files = (files * 2)[: -(-len(files) // SIZE) * SIZE]
    targets = [index % len(EXPERIMENT["classes"]) for index in range(len(files))]
    return with_tasks(shared.Files(files, flips=True), targets=targets, task_labels=0)


def do(run: shared.Run) -> None:
    model, domains = shared.new_model(EXPERIMENT, run.seed), EXPERIMENT["domains"]
    buffer = ReservoirSamplingBuffer(0)
    plugins = {
        "er": [ReplayPlugin(0, storage_policy=buffer)],
        "ewc": [EWCPlugin(10 / 2, mode="online", decay_factor=1.0)],
        "lwf": [LwFPlugin(0.1 * 4 / EXPERIMENT["patch"]["size"] ** 2, temperature=2)],
    }
    strategy = Naive(
        model=model,
        optimizer=shared.new_optimizer(model, EXPERIMENT, tuned=False),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=SIZE,
        train_epochs=TRAIN["steps_per_batch" if ONLINE else "epochs"],
        plugins=plugins.get(run.method),
        evaluator=EvaluationPlugin(loggers=[]),
    )
    memory: list[Path] = []
    for domain in domains:
        pool = memory + shared.files_of(domain, "train")
        stream = benchmark_from_datasets(train=[dataset(pool)]).train_stream
        buffer.resize(strategy, int(run.ratio * (len(buffer.buffer) + len(pool))))
        for experience in split_online_stream(stream, SIZE) if ONLINE else stream:
            strategy.train(experience)
        model.eval()
        if run.method == "er-pass":
            batches = DataLoader(shared.Files(pool), SIZE)
            picks = shared.er_pass(model, model, batches, int(run.ratio * len(pool)))
            memory = [pool[index] for index in picks]
        torch.save(model.state_dict(), OUT / f"{'-'.join(map(str, run))}-{domain['name']}")
        tests = (DataLoader(shared.Files(shared.files_of(d, "test")), SIZE) for d in domains)
        scores = [shared.evaluate(model, test) for test in tests]
    shared.report(run, strategy.clock.train_iterations, scores)


if __name__ == "__main__":
    for each in RUNS:
        do(each)
