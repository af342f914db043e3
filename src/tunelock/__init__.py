"""One spec in, a fine-tuned model and a verdict out.

The public names load on first use: this file also runs on training machines, which have
none of tunelock's dependencies, and the command line must start quickly.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunelock.api import (
        Handle,
        arun,
        compare,
        evaluate,
        plan,
        promote,
        publish,
        run,
        scores,
        submit,
        sweep,
    )
    from tunelock.errors import InputError, TunelockError
    from tunelock.evaluation.verdict import Verdict
    from tunelock.orchestrator.connection import server
    from tunelock.pipeline.asking import ask
    from tunelock.pipeline.exporting import export
    from tunelock.pipeline.predicting import Predictions, predict
    from tunelock.planning import Plan
    from tunelock.publishing.listing import list_runs
    from tunelock.publishing.promotion import Promotion
    from tunelock.publishing.publish import Publication
    from tunelock.reports.comparison import Comparison
    from tunelock.reports.scored_rows import ScoredRow, Scores
    from tunelock.runs.exports import Export
    from tunelock.runs.report import RunFailed, RunReport
    from tunelock.sweeps.report import SweepReport

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Export",
    "Handle",
    "InputError",
    "Plan",
    "Predictions",
    "Promotion",
    "Publication",
    "RunFailed",
    "RunReport",
    "ScoredRow",
    "Scores",
    "SweepReport",
    "TunelockError",
    "Verdict",
    "arun",
    "ask",
    "compare",
    "evaluate",
    "export",
    "list_runs",
    "plan",
    "predict",
    "promote",
    "publish",
    "run",
    "scores",
    "server",
    "submit",
    "sweep",
]

_MODULES = {
    "Comparison": "tunelock.reports.comparison",
    "Export": "tunelock.runs.exports",
    "Handle": "tunelock.api",
    "InputError": "tunelock.errors",
    "Plan": "tunelock.planning",
    "Predictions": "tunelock.pipeline.predicting",
    "Promotion": "tunelock.publishing.promotion",
    "Publication": "tunelock.publishing.publish",
    "RunFailed": "tunelock.runs.report",
    "RunReport": "tunelock.runs.report",
    "ScoredRow": "tunelock.reports.scored_rows",
    "Scores": "tunelock.reports.scored_rows",
    "SweepReport": "tunelock.sweeps.report",
    "TunelockError": "tunelock.errors",
    "Verdict": "tunelock.evaluation.verdict",
    "arun": "tunelock.api",
    "ask": "tunelock.pipeline.asking",
    "compare": "tunelock.api",
    "evaluate": "tunelock.api",
    "export": "tunelock.pipeline.exporting",
    "list_runs": "tunelock.publishing.listing",
    "plan": "tunelock.api",
    "predict": "tunelock.pipeline.predicting",
    "promote": "tunelock.api",
    "publish": "tunelock.api",
    "run": "tunelock.api",
    "scores": "tunelock.api",
    "server": "tunelock.orchestrator.connection",
    "submit": "tunelock.api",
    "sweep": "tunelock.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tunelock' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
