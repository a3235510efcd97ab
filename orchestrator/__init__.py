"""keepseg's Python API, and what lies behind it: experiments, planning, scheduling and results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orchestrator.clashes import refuse_clashes

if TYPE_CHECKING:
    from domains.errors import InputError, RunError
    from orchestrator.api import plan, run
    from orchestrator.bundles.exporting import export
    from orchestrator.bundles.importing import import_model
    from orchestrator.deploy.assessing import assess
    from orchestrator.deploy.comparing import compare
    from orchestrator.deploy.evaluating import evaluate
    from orchestrator.deploy.predicting import predict
    from orchestrator.deploy.predictor import Predictor
    from orchestrator.experiment import Experiment
    from orchestrator.results.result import Result, load_results, table
    from orchestrator.searches import search

refuse_clashes()

__all__ = [
    "Experiment",
    "InputError",
    "Predictor",
    "Result",
    "RunError",
    "assess",
    "compare",
    "evaluate",
    "export",
    "import_model",
    "load_results",
    "plan",
    "predict",
    "run",
    "search",
    "table",
]

# Loaded on first use, so that `keepseg --help` loads none of them.
_MODULES = {
    "Experiment": "orchestrator.experiment",
    "InputError": "domains.errors",
    "Predictor": "orchestrator.deploy.predictor",
    "Result": "orchestrator.results.result",
    "RunError": "domains.errors",
    "assess": "orchestrator.deploy.assessing",
    "compare": "orchestrator.deploy.comparing",
    "evaluate": "orchestrator.deploy.evaluating",
    "export": "orchestrator.bundles.exporting",
    "import_model": "orchestrator.bundles.importing",
    "predict": "orchestrator.deploy.predicting",
    "load_results": "orchestrator.results.result",
    "plan": "orchestrator.api",
    "run": "orchestrator.api",
    "search": "orchestrator.searches",
    "table": "orchestrator.results.result",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'orchestrator' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)
