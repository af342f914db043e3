"""tunelock from Python."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Unpack

from tunelock.errors import InputError
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.reports.summary import summarize
from tunelock.runs.cancel import stop_run
from tunelock.runs.catalog import all_runs
from tunelock.runs.context import Context
from tunelock.runs.logs import follow_log, logged_attempts
from tunelock.runs.options import (
    Options,
    PlanFlags,
    SpecLike,
    format_budget,
    format_overrides,
    format_spec,
    options_of,
)
from tunelock.runs.report import RunFailed, RunReport, StepName, input_error
from tunelock.spec.loading import Overrides

if TYPE_CHECKING:
    from tunelock.planning import Plan
    from tunelock.publishing.promotion import Promotion
    from tunelock.publishing.publish import Publication
    from tunelock.reports.comparison import Comparison
    from tunelock.reports.scored_rows import Scores
    from tunelock.sweeps.points import Axes
    from tunelock.sweeps.report import SweepReport


class Flags(PlanFlags, total=False):
    """The flags of `tunelock run`."""

    until: StepName | None


def run(spec: SpecLike, *, wait: bool = True, **flags: Unpack[Flags]) -> RunReport:
    """Train and evaluate a model, as `tunelock run` does.

    `spec` is a file, a reference to one, a mapping, or the id or name of a run. Inside a flow, this
    is a subflow. A failed job or gate is a report with that `status`; bad input raises
    `InputError`.
    """
    report = run_flow(load_context(spec, options_of({**flags, "wait": wait})))
    if report.status == "invalid":
        raise input_error(report.error, report.code, report.hint)
    return report


async def arun(spec: SpecLike, *, wait: bool = True, **flags: Unpack[Flags]) -> RunReport:
    """Do what `run` does, without blocking the event loop."""
    return await _in_thread(lambda: run(spec, wait=wait, **flags))


def submit(spec: SpecLike, **flags: Unpack[Flags]) -> "Handle":
    """Start a run, or find it started or finished, and return at once.

    If that leaves the run with neither a job nor a result, as over budget or on a busy platform,
    this raises `RunFailed`, whose `report` says why.
    """
    report = run(spec, wait=False, **flags)
    if report.run is None or report.status not in ("submitted", "succeeded", "gate_failed"):
        raise RunFailed(report)
    handle = Handle(report.run)
    if report.has_later_stage:
        handle._later_stages = lambda: run(spec, **flags)
    return handle


class Handle:
    """A run that may still be under way.

    `submit` returns one, and `Handle(run)` takes an id, a unique prefix or a name. Each call asks
    the store and the platform.
    """

    id: str
    """The run's id."""

    def __init__(self, run: str) -> None:
        self._run = resolve_run(run)
        self.id = self._run.id
        self._later_stages: Callable[[], RunReport] | None = None

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    def status(self) -> str:
        """Return the status that `tunelock runs` shows."""
        return str(summarize(self._run)["status"])

    def logs(self, *, follow: bool = False) -> Iterator[str]:
        """Yield the lines of every attempt. With `follow`, go on until the job has ended."""
        for _, work, number in logged_attempts(self._run):
            yield from follow_log(work, number) if follow else work.log(number)

    def wait(self) -> RunReport:
        """Wait for the verdict, and return the report.

        Unlike `run`, this never continues a failed or cancelled run.
        """
        from tunelock.flows.reconciling import finish_run
        from tunelock.flows.states import call_flow

        report = call_flow(lambda: finish_run(self._run, wait=True))
        return self._later_stages() if self._later_stages and not report.exit_code else report

    async def await_report(self) -> RunReport:
        """Do what `wait` does, without blocking the event loop."""
        return await _in_thread(self.wait)

    def cancel(self) -> None:
        """Stop the run after a checkpoint, and return once its job has ended."""
        stop_run(self._run, "cancel")


def evaluate(
    subject: SpecLike,
    *,
    model: str | os.PathLike[str] | None = None,
    checkpoint: int | None = None,
    data: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    baseline: str | None = None,
    target: str | None = None,
    overrides: Overrides | None = None,
    budget: float | None = None,
    skip_checks: Sequence[str] = (),
    wait: bool = True,
) -> RunReport:
    """Evaluate a model without training, as `tunelock eval` does.

    `subject` is a spec, a run or a model. A failed job or gate is a report with that `status`; bad
    input raises `InputError`.
    """
    from tunelock.flows import evaluating
    from tunelock.flows.states import call_flow
    from tunelock.pipeline.evaluating.standalone import (
        format_eval_flags,
        format_model,
        load_evaluation_context,
    )

    changes = format_eval_flags(os.fspath(data or ""), metric, baseline)
    changes += [*format_overrides(overrides), *format_budget(budget)]
    context = load_evaluation_context(format_spec(subject), Options(target, changes))
    given = format_model(os.fspath(model)) if model else ""
    arguments = context.reference, given, checkpoint, target or "", changes
    report = call_flow(lambda: evaluating.evaluate(*arguments, None, [*skip_checks], wait))
    if report.status == "invalid":
        raise input_error(report.error, report.code, report.hint)
    return report


def sweep(
    spec: SpecLike,
    axes: "Axes",
    *,
    samples: int | None = None,
    seed: int = 0,
    parallel: int | None = None,
    target: str | None = None,
    overrides: Overrides | None = None,
    budget: float | None = None,
    skip_checks: Sequence[str] = (),
) -> "SweepReport":
    """Train and evaluate a model for each setting, and compare them, as `tunelock sweep` does.

    `axes` is a mapping like `{"train.lora.r": [8, 16]}`, or a list of the command's texts.
    """
    from tunelock.sweeps.points import format_axes, points_of
    from tunelock.sweeps.sweep import Sweep

    texts, changes = format_axes(axes), [*format_overrides(overrides), *format_budget(budget)]
    points = points_of(texts, samples, seed)
    checked = Sweep(format_spec(spec), points, Options(target, changes), parallel).context.reference
    from tunelock.flows import sweeping
    from tunelock.flows.states import call_flow

    arguments = checked, texts, samples, seed, parallel, target or "", changes, None, [*skip_checks]
    report = call_flow(lambda: sweeping.sweep(*arguments))
    if report.status == "invalid" and not report.runs:
        raise input_error(report.error, report.code, report.hint)
    return report


def compare(*runs: str, suite: str | None = None) -> "Comparison":
    """Compare runs by their last verdicts, as `tunelock compare` does.

    A name alone stands for all of its runs.
    """
    from tunelock.reports.comparison import compare_runs

    candidates = all_runs(runs[0]) if len(runs) == 1 else ()
    named = [run for run in candidates if run.name == runs[0] and run.record]
    chosen = sorted(named, key=lambda run: run.created_at) or [resolve_run(run) for run in runs]
    distinct = list({run.id: run for run in chosen}.values())
    if len(distinct) < 2:
        raise InputError(
            f"There is only {distinct[0].id} to compare. Name two runs or more."
            if distinct
            else "Name the runs to compare."
        )
    return compare_runs(distinct, suite)


def scores(
    run: str,
    *,
    suite: str | None = None,
    wrong: bool = False,
    worse: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> "Scores":
    """Return a run's evaluated rows, as `tunelock scores` does, and write them to `out` if given.

    `wrong` keeps the rows with less than the full score, and `worse` those on which the baseline
    scored better. Both leave out the rows that the verdict does not count.
    """
    from tunelock.reports.scored_rows import read_scored_rows

    return read_scored_rows(resolve_run(run), suite, wrong, worse, out)


def publish(
    run: str,
    to: str | os.PathLike[str] | None = None,
    *,
    public: bool = False,
    with_inputs: bool = False,
    with_exports: bool = False,
) -> "Publication":
    """Publish a run's model with its card and its lock, as `tunelock publish` does.

    `to` is `hf://owner/name`, an `s3://` URI or a folder; by default, what the spec says. A gate
    that has not passed raises a `TunelockError` whose `exit_code` is 3.
    """
    from tunelock.pipeline.exporting import exports_to_publish
    from tunelock.publishing.publish import check_ambiguous_name, publish_run

    found = resolve_run(run)
    if run == found.name:
        check_ambiguous_name(found)
    flags = {"public": public, "with_inputs": with_inputs, "with_exports": with_exports}
    return publish_run(found, to, exports_to_publish, **flags)


def promote(run: str, alias: str, *, remove: bool = False) -> "Promotion":
    """Give a run an alias, or remove it, as `tunelock promote` does.

    A gate that has not passed raises a `TunelockError` whose `exit_code` is 3.
    """
    from tunelock.publishing.promotion import promote_run
    from tunelock.publishing.publish import check_ambiguous_name

    found = resolve_run(run)
    if run == found.name and remove:
        found = resolve_run(f"{run}@{alias}")
    elif run == found.name:
        check_ambiguous_name(found, "promote")
    return promote_run(found, alias, remove=remove)


def run_flow(context: Context) -> RunReport:
    """Run the `train` flow. The context was checked, so no secret is among its parameters."""
    from tunelock.flows.states import call_flow
    from tunelock.flows.training import train

    options = context.options
    return call_flow(
        lambda: train(
            context.reference,
            options.target or "",
            options.overrides,
            fresh=options.fresh,
            skip_checks=options.skip_checks,
            refresh=options.refresh,
            resume_from=options.resume_from or "",
            alongside=options.alongside,
            until=options.until,
            wait=options.wait,
        )
    )


async def _in_thread(call: Callable[[], RunReport]) -> RunReport:
    import asyncio

    return await asyncio.to_thread(call)


def plan(spec: SpecLike, *, request: bool = False, **flags: Unpack[PlanFlags]) -> "Plan":
    """Say what `run` would do, make every check and give the cost, as `tunelock plan` does.

    `spec` is as for `run`. A failed check is a plan that has not `passed`; a spec that cannot be
    read raises `InputError`.
    """
    from tunelock.orchestrator.secret_blocks import secrets_outside_flow
    from tunelock.planning import make_plan

    return make_plan(spec, options_of(flags), secrets_outside_flow, with_request=request)
