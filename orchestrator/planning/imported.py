"""The stages of an import: a run whose training takes no step, and so keeps the weights."""

from dataclasses import replace
from typing import Any, override

from orchestrator.experiment.config import Config
from orchestrator.planning.builder import Handover, Resolver, Run, RunBuilder
from orchestrator.planning.sequence import DomainStages
from orchestrator.stages import Evaluate, Stage, Training, TrainOnline


class ImportBuilder(RunBuilder):
    """Scores given weights on the domains that they learned, and makes the method's state."""

    def __init__(
        self,
        planner: Resolver,
        config: Config,
        domains: list[DomainStages],
        weights: Stage,
        with_memory: bool,
    ) -> None:
        super().__init__(planner, config, [], domains)
        self.weights, self.weights_file = weights, None
        self.counts = [len(config.classes)] * len(domains)
        # A plain model's router is made when it is exported.
        unused = ["architecture", "simulator", *([] if with_memory else ["memory"])]
        self.method = self.method.model_copy(update=dict.fromkeys(unused))

    def imported(self) -> Run:
        """All the stages."""
        return replace(self.run(Handover(self.weights)), before=[])

    @override
    def _training[T: Training](self, stage: T) -> T:
        changes: dict[str, Any] = {"memory": None}  # whose finishing step may change weights
        if isinstance(stage, TrainOnline):
            batches = -(-len(getattr(stage.domains[-1], "split").scenes) // stage.train.batch_size)  # noqa: B009
            changes = {"refresh_every": stage.refresh_every and min(stage.refresh_every, batches)}
        train = stage.train.model_copy(update={"epochs": 0, "steps_per_batch": 0})
        return self.shared(replace(stage, train=train, **changes))

    @override
    def _scores(self, weights: Stage, k: int, routed: int) -> list[Evaluate | None]:
        return super()._scores(self.weights, k, 0)

    @override
    def _validation(self, k: int) -> list[DomainStages]:
        return []
