"""A router for a plain model, so that `experts` can carry on from its bundle."""

from contextlib import suppress
from pathlib import Path

from domains.readers.cells import cell_side
from domains.settings import SPLITS
from learning.experts.descriptors import describe_domain
from learning.experts.expert_set import ExpertSet
from learning.experts.router import Router
from learning.training.checkpoints import load_tensors, save_tensors
from orchestrator.results.record_format import Record
from orchestrator.stages import Finished
from orchestrator.store import DamagedError
from orchestrator.store.reader import ROUTER, WEIGHTS, StageReader


def write_router(reader: StageReader, record: Record, folder: Path) -> None:
    """Write a router that sends every learned domain to the run's one model.

    None is written if a domain's pixels are gone or damaged, and its statistics are not at hand.
    """
    with suppress(DamagedError):
        router = _carried(reader, record)
        router.experts.zero_()
        for j in range(router.examples.shape[1], len(record["domains"])):
            keys = (key for split in SPLITS[:2] if (key := record["data"][split][j]))
            stores = (reader.examples(Finished(key)) for key in keys if reader.store.marker(key))
            if (examples := next(filter(len, stores), None)) is None:
                return
            router.add_domain(describe_domain(examples, int(router.side)), 0, len(examples))
        save_tensors(vars(router), folder / ROUTER)


def _carried(reader: StageReader, record: Record) -> Router:
    """The router of the bundle that the run began from, or else an empty one."""
    settings = reader.store.finished(record["trainings"][0])["settings"]
    empty = Router.empty(settings["blueprint"]["bands"], cell_side(settings["size"]))
    if not record["carried"]:
        return empty
    start = reader.folder(Finished(settings["start"]))
    if experts := ExpertSet.read(load_tensors(start / WEIGHTS)):
        router = experts.router
    else:
        router = Router.read(load_tensors(start / ROUTER)) if (start / ROUTER).exists() else empty
    return router if router.side == empty.side else empty
