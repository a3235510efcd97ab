"""A router for a plain model, so that `experts` can carry on from its bundle."""

from contextlib import suppress
from pathlib import Path

from domains.readers.cells import cell_side
from domains.settings import SPLITS
from learning.experts.descriptors import describe_domain
from learning.experts.router import Router
from learning.training.checkpoints import save_tensors
from orchestrator.execution.work.experts import experts_in
from orchestrator.results.record_format import Record
from orchestrator.stages import Finished
from orchestrator.store import DamagedError
from orchestrator.store.reader import ROUTER, StageReader


def write_router(reader: StageReader, record: Record, folder: Path) -> None:
    """Write a router that sends every learned domain to the run's one model.

    A domain whose pixels are gone, and whose statistics are not at hand, counts as unseen.
    """
    settings = reader.store.finished(record["trainings"][0])["settings"]
    bands, size = settings["blueprint"]["bands"], settings["size"]
    with suppress(DamagedError):
        start = reader.folder(Finished(settings["start"])) if record["carried"] else None
        router = experts_in(start, bands, size, len(record["carried"])).router
        if router.side != cell_side(size) or not router.cells.any():
            router = Router.empty(bands, cell_side(size))
        router.experts.zero_()
        for j in range(router.examples.shape[1], len(record["domains"])):
            keys = (key for split in SPLITS[:2] if (key := record["data"][split][j]))
            stores = (reader.examples(Finished(key)) for key in keys if reader.store.marker(key))
            if examples := next(filter(len, stores), None):
                router.add_domain(describe_domain(examples, int(router.side)), 0, len(examples))
            router.add_unseen(j + 1)
        save_tensors(vars(router), folder / ROUTER)
