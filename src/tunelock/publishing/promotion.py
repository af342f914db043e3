"""Gives an alias to a run that has passed its gate."""

import re

from pydantic import BaseModel, ConfigDict

from tunelock.errors import InputError
from tunelock.publishing.eligibility import require_publishable
from tunelock.runs import events
from tunelock.runs.aliases import ALIAS, AliasChange, alias_history, move_alias
from tunelock.runs.catalog import stores_with_alias
from tunelock.runs.named_runs import BASELINE_PIN, kept_baselines
from tunelock.runs.run import Run
from tunelock.runs.verdicts import applied_gates


class Promotion(BaseModel):
    """The result of one `promote`. `tunelock promote --json` prints the same fields."""

    model_config = ConfigDict(frozen=True)

    run: str
    """The run's id."""
    alias: str
    """The whole reference, `NAME@ALIAS`."""
    changed: bool
    """False if there was nothing to change."""
    previous: str | None
    """The run that had the alias before this call."""
    gate: str | None
    """`passed`, or None if the run has no gate or the alias was removed."""
    history: list[AliasChange]
    """Every change of the alias, oldest first."""


def promote_run(run: Run, alias: str, *, remove: bool = False) -> Promotion:
    """Point `alias` at a run, or with `remove` take it from that run."""
    if not re.fullmatch(ALIAS, alias):
        raise InputError(
            f"{alias!r} cannot be an alias.", "Use letters, digits, - and _, like production."
        )
    reference = f"{run.name}@{alias}"
    by_url = {store.url: store for store in (run.store, *stores_with_alias(run.name, alias))}
    stores = list(by_url.values())
    history = alias_history(stores, run.name, alias)
    previous, wanted = history[-1].run if history else None, None if remove else run.id
    if not remove:
        require_publishable(run, "promote")
    elif previous not in (run.id, None) or not history:
        raise InputError(f"{run.id} is not {reference}.", "`tunelock runs` shows the aliases.")
    if previous != wanted:
        if previous and wanted and all(change.run != wanted for change in history):
            _warn_of_old_baseline(run, reference, previous)
        move_alias(stores, run.name, alias, wanted)
    return Promotion(
        run=run.id,
        alias=reference,
        changed=previous != wanted,
        previous=previous,
        gate="passed" if not remove and applied_gates(run) else None,
        history=alias_history(stores, run.name, alias),
    )


def _warn_of_old_baseline(run: Run, reference: str, live: str) -> None:
    """Warn if the alias has moved since the run was evaluated against it."""
    baseline = kept_baselines(run).get(f"{BASELINE_PIN}run:{reference}", live).removeprefix("run:")
    if baseline != live:
        events.warn(
            f"{run.id} was evaluated against {baseline}, and never against {live}, which it "
            f"replaces. `tunelock compare {run.id} {live}` compares the two."
        )
