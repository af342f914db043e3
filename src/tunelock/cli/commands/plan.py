"""`tunelock plan`."""

from collections.abc import Iterator
from functools import partial
from json import dumps

from tunelock import planning
from tunelock.cli.options import Repeated, Switch, collect_overrides
from tunelock.cli.output import show, show_status, showing_messages
from tunelock.findings import Finding
from tunelock.orchestrator.home_server import prepare_prefect
from tunelock.orchestrator.secret_blocks import secrets_outside_flow
from tunelock.runs.costs import dollars
from tunelock.runs.options import options_of
from tunelock.words import counted

_TEXT_WIDTH = 72
_STATES = {
    "ok": "ok",
    "skipped": "skipped",
    "could_not_check": "not checked",
    "warning": "warning",
    "failed": "FAILED",
}


def plan(
    spec: str,
    /,
    *args: str,
    target: str | None = None,
    set: Repeated = None,
    fresh: Switch = False,
    refresh: Switch = False,
    resume_from: str | None = None,
    alongside: Switch = False,
    budget: float | None = None,
    skip_check: Repeated = None,
    request: Switch = False,
    json: Switch = False,
) -> int:
    """Say what `run` would do and why, make every check, and give the cost.

    Nothing is submitted, uploaded or created. The exit code is 2 if a check fails.

    Parameters
    ----------
    spec
        A spec file, a run, or the lock of a published run.
    args
        After --, further arguments for your own script.
    target
        Which of the spec's targets would run the job.
    set
        KEY=VALUE, merged into the spec, such as train.args.max_steps=20. May be repeated.
    fresh
        Plan to start over, even if these inputs were trained before.
    refresh
        Plan with today's Hub, git and image references, `requirements` resolved again, and the
        run that `baseline: run:NAME` means today. No pin moves.
    resume_from
        Plan to continue this run's checkpoint under the new settings.
    alongside
        Plan to run even while another run of this name does.
    budget
        The most that the run may cost, in US dollars.
    skip_check
        Leave out this check. May be repeated.
    request
        Print the request that the platform would get, with secrets masked. The plan goes to stderr.
    json
        Print the plan as one JSON object.
    """
    flags = {
        "target": target,
        "overrides": collect_overrides(set, args),
        "fresh": fresh,
        "refresh": refresh,
        "alongside": alongside,
        "resume_from": resume_from,
        "budget": budget,
        "skip_checks": skip_check or [],
    }
    with showing_messages():
        load_secrets = partial(secrets_outside_flow, prepare_prefect=prepare_prefect)
        result = planning.make_plan(spec, options_of(flags), load_secrets, with_request=request)
    if json:
        print(result.model_dump_json())
    elif request:
        show_status("\n".join(_lines(result)))
        if result.request is not None:
            print(dumps(result.request, indent=2))
    else:
        show(_lines(result))
    if request and result.request is None:
        show_status("The request cannot be built until the checks above can be made and pass.")
        return result.exit_code or 1
    return result.exit_code


def _lines(plan: planning.Plan) -> Iterator[str]:
    if not plan.stages:
        yield from _run_lines(plan)
        return
    for stage in plan.stages:
        yield from (*_run_lines(stage), "")
    if cost := plan.cost:
        most = "no limit" if cost.most is None else f"at most {dollars(cost.most)}"
        yield f"Cost of all stages: {most} ({cost.bound})"
    failed = ", ".join(str(stage.stage) for stage in plan.stages if not stage.passed)
    yield f"Checks failed in: {failed}." if failed else "No check of any stage failed."


def _run_lines(plan: planning.Plan) -> Iterator[str]:
    run = f"Stage {plan.stage}: {plan.run or 'a new run'}" if plan.stage else plan.run
    yield f"{run or 'This run'} on the target '{plan.target}'"
    if plan.previous:
        yield f"Compared with {plan.previous}, the last run of its name."
    yield ""
    yield from _aligned([(name, step.action, step.why) for name, step in plan.steps.items()])
    if plan.checks:
        # The worst come last, next to the prompt.
        ordered = sorted(plan.checks, key=lambda finding: list(_STATES).index(finding.state))
        yield ""
        yield from _aligned([(_STATES[f.state], f.check, _finding_lines(f)) for f in ordered])
    yield ""
    yield from (line for calls in plan.endpoints for line in calls.lines())
    yield from plan.cost.lines() if plan.cost else ()
    yield _summary(plan)


def _finding_lines(finding: Finding) -> list[str]:
    message = finding.message.removeprefix(f"{finding.check}: ")
    together = f"{message} {finding.remedy}"
    fits = len(together) <= _TEXT_WIDTH and "\n" not in together
    return [together] if fits else [*message.splitlines(), finding.remedy]


def _aligned(rows: list[tuple[str, str, list[str]]]) -> Iterator[str]:
    first, second = (max(len(str(row[column])) for row in rows) for column in (0, 1))
    for left, middle, texts in rows:
        for index, text in enumerate([text for text in texts if text] or [""]):
            cells = ("", "") if index else (left, middle)
            yield f"{cells[0]:<{first}}  {cells[1]:<{second}}  {text}".rstrip()


def _summary(plan: planning.Plan) -> str:
    failed = dict.fromkeys(finding.check for finding in plan.failures)
    parts = ["No check failed."]
    if failed:
        parts = [f"{counted(len(failed), 'check')} failed: {', '.join(failed)}."]
    if warnings := sum(finding.state == "warning" for finding in plan.checks):
        parts.append(f"{counted(warnings, 'warning')}.")
    if unknown := dict.fromkeys(f.check for f in plan.checks if f.state == "could_not_check"):
        parts.append(f"Not checked, so `run` may still stop there: {', '.join(unknown)}.")
    if plan.steps["submit"].action in ("cached", "attach"):
        parts.append("No training job would start, so its machine was not checked.")
    return " ".join(parts)
