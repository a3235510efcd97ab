"""Real data that lies beside the checkout, and is not ours to distribute."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def shared(relative):
    """The path under ../shared. Where it is absent the test skips, or fails in CI."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{path} is absent")
    return path
