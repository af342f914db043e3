"""tunelock's Prefect flows. Importing them changes no Prefect setting.

Each loads on first use, since Prefect takes a while to make a flow and a command needs only one.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunelock.flows.evaluating import evaluate
    from tunelock.flows.nightly import smoke
    from tunelock.flows.reconciling import reconcile
    from tunelock.flows.sweeping import sweep
    from tunelock.flows.training import train
    from tunelock.flows.user_stages import stages

__all__ = ["evaluate", "reconcile", "smoke", "stages", "sweep", "train"]

_MODULES = {
    "evaluate": "evaluating",
    "reconcile": "reconciling",
    "smoke": "nightly",
    "stages": "user_stages",
    "sweep": "sweeping",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
