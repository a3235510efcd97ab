"""How a model goes over a scene: its windows and its precision. Imports no torch."""

from dataclasses import dataclass

from domains.errors import InputError
from learning.settings import ModelSpec
from orchestrator.store.bundle import WHOLE_PIXELS, Bundle, check_threshold
from orchestrator.validation import validate

OVERLAP, MOST_OVERLAP, MOST_WINDOW = 0.25, 0.75, 8192


@dataclass(frozen=True)
class Recipe:
    """All that decides a mask, besides the weights and the scene's own task."""

    blueprint: ModelSpec
    classes: tuple[str, ...]
    window: int
    overlap: float
    whole_frames: bool
    """Whether a scene of a frame's size goes through the model at once, as it does online."""
    only_windows: bool = False
    """Whether even the scenes of an imported model's own domains go by windows."""
    threshold: float = 0.5
    flips: tuple[tuple[int, ...], ...] = ()
    """The axes along which each window is also seen mirrored."""

    def takes_whole(self, whole: int, shape: tuple[int, int], scale: float = 1) -> bool:
        """Whether such a scene goes through the model at once. `whole` is its domain's."""
        most = WHOLE_PIXELS if self.whole_frames else 0 if self.only_windows else whole
        return shape[0] * shape[1] * scale**2 <= most


def recipe_for(
    bundle: Bundle,
    window: int | None,
    overlap: float,
    precision: str | None,
    threshold: float | None = None,
    flips: bool = False,
) -> Recipe:
    """The recipe with these options of the user's. Raises InputError for a bad one."""
    if not 0 <= overlap <= MOST_OVERLAP:
        raise InputError(f"--overlap is a share of a window, from 0 to {MOST_OVERLAP}.")
    if window is not None and not 1 <= window <= MOST_WINDOW:
        raise InputError(f"--window is a side in pixels, from 1 to {MOST_WINDOW}.")
    check_threshold(threshold, bundle)
    asked = {"precision": precision} if precision else {}
    blueprint = validate(ModelSpec, dict(bundle.blueprint) | asked)
    if window:
        _check_window(blueprint, window)
    frames = bundle.setting == "online" and not window
    mirrors = ((-1,), (-2,), (-2, -1))[: (3 if bundle.turns else 1) * flips]
    windows = window or bundle.size, overlap, frames, bool(window)
    return Recipe(
        blueprint, bundle.classes, *windows, threshold or bundle.threshold or 0.5, mirrors
    )


def _check_window(blueprint: ModelSpec, window: int) -> None:
    from learning.models.check import check_model

    try:
        check_model(blueprint, window, batch_size=2)
    except InputError as error:
        raise InputError(str(error).replace("patch.size", "--window")) from None
