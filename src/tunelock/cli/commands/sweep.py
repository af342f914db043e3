"""`tunelock sweep`."""

from tunelock import api
from tunelock.cli.options import Repeated, Switch
from tunelock.cli.output import show, show_status, showing_messages
from tunelock.orchestrator.home_server import prepare_prefect
from tunelock.runs.report import Interrupted
from tunelock.sweeps.report import SweepReport, sweep_lines


def sweep(
    spec: str,
    /,
    *axes: str,
    samples: int | None = None,
    seed: int = 0,
    parallel: int | None = None,
    target: str | None = None,
    set: Repeated = None,
    budget: float | None = None,
    skip_check: Repeated = None,
    json: Switch = False,
) -> int:
    """Train and evaluate a model for each setting, and compare them.

    Running it again does only what is missing.

    Parameters
    ----------
    spec
        A spec file.
    axes
        What to vary. KEY=A,B,C gives values, each as for --set; commas inside brackets or quotes
        belong to a value. With --samples, KEY=LOW..HIGH or KEY=log:LOW..HIGH is a range to draw
        from, evenly or by its logarithm. Whole ends give whole numbers, and others three digits, or
        more where those would leave the range.
    samples
        Draw this many distinct settings, in place of the whole grid. A larger number keeps the
        earlier ones.
    seed
        The seed of that draw.
    parallel
        How many runs have a job at once. By default 4 on a paid target or a cluster, or else 1.
    target
        Which of the spec's targets runs the jobs.
    set
        KEY=VALUE, merged into the spec of every run. May be repeated.
    budget
        The most that all runs together may cost, in US dollars. It stays the same sweep when values
        are added, and is a new one when another key or training setting changes.
    skip_check
        Submit paid jobs even if this check of `tunelock plan` fails. May be repeated.
    json
        Print the report as one JSON object.
    """
    prepare_prefect()
    try:
        with showing_messages():
            report = api.sweep(
                spec,
                axes,
                samples=samples,
                seed=seed,
                parallel=parallel,
                target=target,
                overrides=set,
                budget=budget,
                skip_checks=skip_check or [],
            )
    except Interrupted as interruption:
        report = interruption.report
    except KeyboardInterrupt:
        report = SweepReport(status="interrupted", code="interrupted", error="Interrupted.")
    if json:
        print(report.model_dump_json())
    elif report.sweep:
        show(sweep_lines(report))
    if report.error:
        show_status(report.error)
    return report.exit_code
