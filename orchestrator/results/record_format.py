"""The shape of a stored record, so that a file is checked before anything relies on it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from domains.settings import SPLITS

Record = dict[str, Any]
"""A run's or a trial's record, as JSON values."""

_Key = Annotated[str, Field(pattern=r"^[a-z]+-\w+$")]
_Keys = list[_Key | None]


class _Shape(BaseModel):
    """Only what readers look up is listed. Other keys are allowed."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Part(_Shape):
    name: str
    options: dict[str, Any]


class _Memory(_Part):
    ratio: float | None = Field(ge=0, le=1)
    size: int | None = Field(ge=0)
    bytes: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.ratio is None and self.size is None and self.bytes is None:
            raise ValueError("it has no budget")
        return self


class _Method(_Shape):
    name: str
    baseline: str | None
    memory: _Memory | None
    regularizer: _Part | None
    simulator: _Part | None


class _Domain(_Shape):
    name: str
    scale: float
    range: list[list[float]] | None
    nodata: float | None


class _Limit(_Shape):
    val: int | None
    test: int | None


class _Patch(_Shape):
    size: int
    limit: _Limit


class _Train(_Shape):
    loss: Any


class _Config(_Shape):
    name: str | None
    classes: list[str] = Field(min_length=2)
    domains: list[_Domain]
    patch: _Patch
    setting: Literal["offline", "online"]
    train: _Train
    method: _Method
    start_from: str | None
    seed: int
    data_seed: int
    score_on: Literal["test", "val"]


class _Data(_Shape):
    train: list[_Key]
    val: _Keys
    test: _Keys


class _Named(_Shape):
    sha256: str | None
    stages: list[_Key]


class StoredRecord(_Shape):
    """A file under `runs/` or `trials/`."""

    recorded: float
    asked: tuple[str, int] = ("", 0)
    """A hash of the runs that its command asked for, and its place among them."""
    config: _Config
    domains: list[str]
    carried: list[dict[str, Any]]
    data: _Data
    trainings: list[_Key] = Field(min_length=1)
    before: _Keys
    scores: list[_Keys] = Field(min_length=1)
    ranking: _Key | None
    compressed: list[_Key] = Field(default_factory=list)
    held: _Key | None
    stages: list[_Key]
    modules: str | None = None
    """Where the code of a user's model was found."""
    named: dict[str, _Named] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_domains(self) -> Self:
        splits = (getattr(self.data, name) for name in SPLITS)
        rows = [*splits, *self.scores, self.before or self.domains]
        described = {domain.name for domain in self.config.domains}
        if any(len(row) != len(self.domains) for row in rows):
            raise ValueError("its lists do not have one item for each domain")
        if not described.issuperset(self.domains[len(self.carried) :]):
            raise ValueError("a domain has no settings")
        return self
