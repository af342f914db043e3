"""Renders a run's summary as Markdown, for `report --markdown`."""

from collections.abc import Iterator
from contextlib import suppress

from tunelock.errors import TunelockError
from tunelock.evaluation.verdict import Verdict
from tunelock.publishing.markdown import as_code, as_text, verdict_table
from tunelock.reports.summary import RunDetail, detail
from tunelock.runs import formatting
from tunelock.runs.aliases import aliases_by_run
from tunelock.runs.catalog import find_run
from tunelock.runs.changes import changes
from tunelock.runs.costs import Spending
from tunelock.runs.named_runs import kept_baselines
from tunelock.runs.run import Run
from tunelock.runs.verdicts import applied_gates, has_current_verdict


def render_summary(run: Run) -> str:
    """Return the summary. It holds no row or answer, and no path, bucket or account id."""
    found = detail(run)
    verdict = Verdict.model_validate(found["evaluation"]) if found["evaluation"] else None
    status = "trained, and not evaluated yet" if found["awaits_verdict"] else found["status"]
    state = formatting.status_line("", status, verdict)
    blocks = [f"### {as_code(run.id)}{state}"]
    if verdict:
        blocks += [_gate(run, verdict), *verdict_table(verdict, applied_gates(run))]
    blocks.append("\n".join(f"- {fact}" for fact in _facts(run, found)))
    return "\n\n".join([*blocks, *_changes(run)]) + "\n"


def _gate(run: Run, verdict: Verdict) -> str:
    reasons = "".join(f" {as_text(reason)}." for reason in verdict.reasons)
    outcome = f"**Gate: {verdict.overall_gate}.**" if verdict.overall_gate else "**No gate.**"
    stale = "" if has_current_verdict(run) else " Its `evaluate` has changed since this verdict."
    return f"{outcome}{reasons}{stale}"


def _facts(run: Run, found: RunDetail) -> Iterator[str]:
    model = run.staged().model.reference.get("name")
    if run.trains:
        yield f"Method: {found['inputs']['method']}" + (f", from {as_code(model)}" if model else "")
    else:
        yield f"It only evaluates {as_code(found['judged'])}"
    if found["rows"]:
        yield f"Rows: {', '.join(f'{count:,} {role}' for role, count in found['rows'].items())}"
    if found["step"] is not None:
        yield f"Step: {found['step']:,}" + (f" of {found['total']:,}" if found["total"] else "")
    for attempt in found["timeline"][-1:]:
        if attempt["diagnosis"]:
            yield f"Cause: {as_code(attempt['diagnosis']['cause'])}"
    if found["cost"]:
        yield from map(as_text, Spending.model_validate(found["cost"]).lines())
    if aliases := aliases_by_run(run.store).get(run.id):
        yield f"Aliases: {', '.join(map(as_code, aliases))}"


def _changes(run: Run) -> Iterator[str]:
    """Yield how the run's inputs differ from those of each run that was its baseline."""
    for pinned in sorted(set(kept_baselines(run).values())) if run.trains else ():
        # The baseline may have been deleted since.
        with suppress(TunelockError):
            baseline = find_run(pinned.removeprefix("run:"))
            if lines := changes(run.store, baseline.record, run.record):
                yield f"Changed since {as_code(baseline.id)}:"
                yield "\n".join(f"- {as_text(line)}" for line in lines)
