"""What to run: the experiment file, the plan, the scheduler, the store and the results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from domains.errors import InputError
    from orchestrator.errors import RunError
    from orchestrator.experiment import Experiment
    from orchestrator.results import Result, load_results
    from orchestrator.running import plan, run
    from orchestrator.searching import search

__all__ = [
    "Experiment",
    "InputError",
    "Result",
    "RunError",
    "load_results",
    "plan",
    "run",
    "search",
]

# Loaded on first use, so that `keepseg --help` loads none of them.
_HOMES = {
    "Experiment": "orchestrator.experiment",
    "InputError": "domains.errors",
    "Result": "orchestrator.results",
    "RunError": "orchestrator.errors",
    "load_results": "orchestrator.results",
    "plan": "orchestrator.running",
    "run": "orchestrator.running",
    "search": "orchestrator.searching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'orchestrator' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
