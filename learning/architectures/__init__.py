"""An architecture decides when the model gains an expert, and which one learns what arrives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from learning.experts.router import Router


class Architecture(Protocol):
    """What an architecture defines. keepseg stores the experts, and routes scenes to them.

    Its class may also set `adds_dice`, to add a Dice term to a loss of cross-entropy alone, and
    `recrops`, for new crops of a stream's batch at each of its steps.
    """

    def epoch_size(self, sizes: Sequence[int]) -> int:
        """Offline and with no memory, the patches in an epoch, given each domain's count so far."""

    def extends(self, router: Router, cells: Tensor) -> int | None:
        """Offline, the expert that learns a new domain too, or None for a new expert.

        `cells` are the domain's descriptors. The router knows at least one domain.
        """

    def locate(self, router: Router, frames: Tensor) -> int | None:
        """Online, the cluster that the newest frames belong to, given each one's mean descriptor.

        That is `router.latest` while nothing shifts, `len(router)` for a new cluster with a new
        expert, or None to be asked again with more frames.
        """
