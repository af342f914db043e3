"""Makes a plan: prepares over the overlay store, looks the run up, and runs the checks."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tunelock.budget.cost_estimate import capped, estimate_cost, with_calls
from tunelock.checks.budget import check_budget
from tunelock.checks.checklist import ESSENTIAL, Checklist
from tunelock.checks.preflight import check_evaluation_target, check_job, require_known
from tunelock.checks.subject import Subject
from tunelock.errors import NotFoundError, TunelockError
from tunelock.findings import Finding
from tunelock.home import home_folder
from tunelock.job.description import Job
from tunelock.job.masking import Masker
from tunelock.job.runtime import ARCHIVE, write_runtime
from tunelock.pipeline.evaluating.target import EvalTarget
from tunelock.pipeline.export import check_spec_exports
from tunelock.pipeline.job_controller import controller_for
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.lookup import RunState, lookup
from tunelock.pipeline.prepare import require_training
from tunelock.pipeline.resolve_run import resolve_run
from tunelock.pipeline.results import TrainingRun
from tunelock.pipeline.stages import stage_after, stand_in
from tunelock.pipeline.train import identify_run
from tunelock.planning import steps
from tunelock.planning.plan import Plan, PlannedStep
from tunelock.planning.preparation import Preparation
from tunelock.planning.stages import after_stage, awaiting_steps, combined
from tunelock.publishing.publish import check_destination
from tunelock.runs.attempts import Attempt
from tunelock.runs.catalog import NoSuchRunError, newest, runs_in
from tunelock.runs.changes import changes
from tunelock.runs.context import Context
from tunelock.runs.endpoints import endpoint_secrets, used_endpoints
from tunelock.runs.jobs import draft_job, job_name, training_job
from tunelock.runs.keys import run_inputs
from tunelock.runs.options import Options, SpecLike, format_spec
from tunelock.runs.references import refer_to_files
from tunelock.runs.report import STEPS
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.secrets import resolve_secrets
from tunelock.runs.staged import StagedImage, StagedModel, StagedRows, StagedSource
from tunelock.staging.step import PENDING
from tunelock.store import Store, paths
from tunelock.store.overlay import OverlayStore
from tunelock.store.s3 import using_profile

PLACEHOLDER_TOKEN = "0" * 8
"""Ends the name of a planned job, in place of the token that its claim will draw."""

# A default store is named after the account. Without a login, one of its kind stands in.
# No bucket can have the name of the one on S3, so the client makes no call about it.
_UNNAMED = {"hf_jobs": "hf://buckets/unknown/tunelock"}
_UNNAMED_BUCKET = "s3://(unknown)/tunelock"


def make_plan(
    spec: SpecLike,
    options: Options,
    load_secrets: Callable[[list[str]], AbstractContextManager[None]],
    *,
    with_request: bool,
) -> Plan:
    """Return the plan. `load_secrets` provides those that `run` would read from Secret blocks."""
    require_known(options.skip_checks)
    try:
        context = load_context(spec, options)
    except NoSuchRunError:
        context = load_context(resolve_run(format_spec(spec)).id, options)
    if context.chain is None:
        return _plan_run(context, load_secrets, with_request).plan
    plans: list[Plan] = []
    earlier: tuple[Run, ...] = ()
    awaited: PlannedStep | None = None
    for index in range(len(context.chain.stages)):
        stage = stand_in(context.chain, index) if awaited else stage_after(context.chain, earlier)
        planner = _plan_run(stage, load_secrets, with_request, awaited)
        plans.append(planner.plan)
        if planner.result is None or planner.has_failed_gate:
            awaited = after_stage(planner.plan, has_failed_gate=planner.has_failed_gate)
        else:
            earlier = (*earlier, Run(stage.store, planner.result))
    return combined(plans)


def _plan_run(
    context: Context,
    load_secrets: Callable[[list[str]], AbstractContextManager[None]],
    with_request: bool,
    awaited: PlannedStep | None = None,
) -> "_Planner":
    """Plan one run. `awaited` is what its `submit` does if its model is still to be trained."""
    checklist = Checklist(context.options.skip_checks)
    require_training(context)
    with (
        ExitStack() as secrets,
        using_profile(context.backend.aws_profile),
        scratch_folder() as folder,
    ):
        try:
            secrets.enter_context(
                load_secrets([*context.spec.secrets, *endpoint_secrets(context.spec)])
            )
        except TunelockError as error:
            checklist.add_error("secrets", error)
        planner = _Planner(_over_overlay(context, folder, checklist), checklist, awaited)
        planner.make(with_request)
        return planner


def _over_overlay(context: Context, folder: Path, checklist: Checklist) -> Context:
    """Return a context whose writes go to `folder`. A store that cannot be read seems empty."""
    url = _UNNAMED.get(context.target.backend, _UNNAMED_BUCKET)
    below: Store | None = None
    try:
        url = context.store.url
        context.store.children(paths.RUNS)
        below = context.store
    except TunelockError as error:
        is_absent = isinstance(error, NotFoundError)
        # `run` makes the default store.
        if not (is_absent and context.target.store is None):
            checklist.add_error("store", error)
    overlay = OverlayStore(url, below, folder, home_folder("scratch"))
    run = context.run and Run(overlay, context.run.id)
    return replace(context, overlay=overlay, run=run, retry_seconds=0)


class _Planner:
    def __init__(self, context: Context, checklist: Checklist, awaited: PlannedStep | None) -> None:
        self._context = context
        self._awaited = awaited
        self._checklist = checklist
        self._preparation = Preparation(context, checklist)
        self._plan = Plan(target=context.spec.target, stage=context.stage_name)
        self.result: str | None = None
        """The id of the run that has the trained model, if there is one."""
        self.has_failed_gate = False
        self._evaluation_findings: list[Finding] = []

    @property
    def plan(self) -> Plan:
        return self._plan

    def make(self, with_request: bool) -> None:
        plan, preparation = self._plan, self._preparation
        preparation.run()
        last = preparation.call(
            "store", lambda: newest(runs_in(self._context.store, self._context.spec.name))
        )
        is_known = preparation.is_keyed and not self._awaited
        training, state = self._look_up(last) if is_known else (None, RunState(None))
        # As in `run`, only a job that is about to start is checked.
        trains = training is None or steps.will_submit(training.run, state.latest)
        if any(used_endpoints(self._context.spec)) and state.evaluation is PENDING:
            self._plan_calls(training.run.id if training else self._draft().run, trains)
        if trains:
            job = training.controller.job if training else self._draft()
            self._check(job)
            rendered = self._render(job, state.latest) if training else None
        else:
            assert training is not None
            self._check_remaining_costs(training, state)
            rendered = self._render_sent(state.latest) if with_request else None
        if with_request and rendered is not None:
            plan.request = Masker(self._context.spec.secrets).value(rendered)
        if plan.cost and plan.endpoints:
            plan.cost = with_calls(plan.cost, plan.endpoints)
        plan.checks = self._checklist.findings
        self._fill_steps(last, training, state)
        if self._awaited and plan.passed:
            plan.steps |= awaiting_steps(self._awaited, self._context.spec, preparation.staged)

    def _look_up(self, last: Run | None) -> tuple[TrainingRun | None, RunState]:
        """Find the run that these inputs give, how far it is, and how it differs from `last`."""
        plan, call, staged = self._plan, self._preparation.call, self._preparation.staged
        training = call("store", lambda: identify_run(self._context, staged))
        if training is None:
            return None, RunState(None)
        self._context = context = training.context
        plan.run = training.run.id
        state = call("attempts", lambda: lookup(training))
        if state is None:
            return None, RunState(None)
        if state.latest and state.latest.state == "succeeded":
            self.result = plan.run if training.run.record else training.registration.trained_as
            self.has_failed_gate = not state.evaluation.value.get("passed", True)
        if steps.will_submit(training.run, state.latest):
            if last and not training.run.record:
                planned = {
                    "inputs": run_inputs(context.spec, staged),
                    "source": staged.source.to_json(),
                }
                plan.previous = last.id
                plan.changes = changes(context.store, last.record, planned)
            call("alongside", training.registration.register, warns_as="resume")
        return training, state

    def _plan_calls(self, run: str, trains: bool) -> None:
        """List the calls to endpoints, and check their keys and prices."""
        from tunelock.pipeline.endpoint_checks import endpoints_for
        from tunelock.planning.endpoints import CallPlanner, call_findings

        context, staged, call = self._context, self._preparation.staged, self._preparation.call
        endpoints = endpoints_for(context, staged, Run(context.store, run))
        call("endpoints", endpoints.require_usable)
        planner = CallPlanner(context, staged, endpoints)
        self._plan.endpoints = (
            call(
                "endpoints",
                lambda: planner.calls(trains=trains),
                lambda calls: list(call_findings(calls, endpoints.unspent())),
            )
            or []
        )

    def _draft(self) -> Job:
        """Return a job with the parts that could be prepared, and stand-ins for the others."""
        context, staged = self._context, self._preparation.staged
        draft = draft_job(context, staged.auto_processes)
        model = StagedModel(reference=draft.models["model"]) if draft.models else StagedModel()
        filled = replace(
            staged,
            image=staged.image or StagedImage(image=draft.image),
            source=staged.source or StagedSource(entry=draft.entry),
            rows=staged.rows if self._checklist.has("data") else StagedRows(),
            model=staged.model or model,
        )
        job = training_job(context.spec, filled, draft.run)
        return controller_for(context, job).job

    def _check(self, job: Job) -> None:
        """Run the checks of a job that is about to start, and estimate its cost."""
        context, preparation = self._context, self._preparation
        if (names := context.spec.secrets) and self._checklist.has("secrets"):
            found = f"Found {', '.join(names)}."
            preparation.call("secrets", lambda: resolve_secrets(names), lambda _: found)
        if exports := context.spec.export:
            possible = f"This machine can export {' and '.join(each.format for each in exports)}."
            preparation.call("export", lambda: check_spec_exports(context), lambda _: possible)
        if publish := context.spec.publish:
            usable = f"{publish.to} can take the model."
            check = partial(check_destination, context, rides_out_outage=False)
            preparation.call("publish", check, lambda _: usable)
        check_job(self._subject(job))
        self._check_evaluation(job, EvalTarget(context, context.spec.evaluate.target))
        with suppress(TunelockError):
            self._plan.cost = estimate_cost(context, preparation.staged, job)

    def _check_evaluation(self, job: Job, target: EvalTarget) -> None:
        self._evaluation_findings = check_evaluation_target(self._subject(job), target)

    def _subject(self, job: Job) -> Subject:
        preparation = self._preparation
        return Subject(self._context, preparation.staged, job, preparation.lengths, self._checklist)

    def _check_remaining_costs(self, training: TrainingRun, state: RunState) -> None:
        """Check the budget of a training that is under way, or of the evaluation after it."""
        context, staged, checklist = self._context, self._preparation.staged, self._checklist
        job, evaluator, may_be_cached = training.controller.job, None, False
        assert state.latest
        with suppress(TunelockError):
            if state.latest.state == "succeeded":
                if state.evaluation is not PENDING:
                    return
                target = EvalTarget(context, context.spec.evaluate.target)
                if (draft := target.draft(job, staged.evaluation)) is None:
                    return
                earlier = {work.work: work.latest() for work in training.run.evaluations()}
                live = [work for work, last in earlier.items() if last and last.is_live]
                if not live:
                    self._check_evaluation(job, target)
                may_be_cached = any(last and last.state == "succeeded" for last in earlier.values())
                job, evaluator = replace(draft, work=live[0]) if live else draft, target.context
            found = check_budget(context, job, evaluator)
            checklist.run(["budget"], lambda: map(_if_needed, found) if may_be_cached else found)
            self._plan.cost = estimate_cost(context, staged, job, evaluator)

    def _render(self, job: Job, latest: Attempt | None) -> dict[str, Any] | None:
        """Build the platform's request, which checks the paths, role and image of the job."""
        if latest and latest.state == "claimed":
            return self._render_sent(latest)
        context, number = self._context, latest.number + 1 if latest else 1

        def render() -> dict[str, Any]:
            with scratch_folder() as folder:
                write_runtime(folder / ARCHIVE)
                runtime = refer_to_files({ARCHIVE: folder / ARCHIVE})["tree"]
            name = job_name(job.run, number, PLACEHOLDER_TOKEN)
            claimed = replace(
                job, name=name, attempt=number, store=context.store.url, runtime=runtime
            )
            return context.backend.render(capped(context, claimed))

        failed = {found.check for found in self._checklist.findings if found.state == "failed"}
        if failed & {"budget", "credentials", "role"}:
            return None
        return self._preparation.call("request", render, needs=["store", "target"])

    def _render_sent(self, attempt: Attempt | None) -> dict[str, Any] | None:
        assert attempt is not None
        return self._preparation.call("request", lambda: attempt.backend.render(attempt.job))

    def _fill_steps(self, last: Run | None, training: TrainingRun | None, state: RunState) -> None:
        """Say what each step would do, and mark those that a failed check would stop."""
        plan = self._plan
        essential = [finding for finding in plan.checks if finding.check in ESSENTIAL]
        plan.steps = dict.fromkeys(STEPS, steps.blocked_by(essential))
        plan.steps |= steps.preparing_steps(plan, self._preparation, last)
        if training:
            plan.steps |= steps.job_steps(plan, training, state)
            first = "evaluate" if plan.steps["submit"].action == "cached" else "submit"
            stopping = [finding for finding in plan.failures if self._stops_run(finding)]
            if stopping and plan.steps[first].action == "run":
                blocked = steps.blocked_by(stopping)
                plan.steps |= {
                    name: blocked
                    for name in STEPS[STEPS.index(first) :]
                    if plan.steps[name].action == "run"
                }
        elif self._preparation.awaits_teacher and plan.passed:
            new = PlannedStep(action="run", why=["The teacher's answers will make a new run."])
            plan.steps |= dict.fromkeys(("wait", "download"), PlannedStep(action="run"))
            evaluates = self._preparation.staged.evaluation.get("suites")
            plan.steps |= {
                "submit": new,
                "evaluate": PlannedStep(action="run" if evaluates else "skipped"),
            }
        if not self._checklist.has("evaluation"):
            plan.steps["evaluate"] = steps.blocked_by(essential)
        if not self._checklist.has("store"):
            unread = PlannedStep(why=["The store may have it."])
            plan.steps |= {name: unread for name, s in plan.steps.items() if s.action == "run"}

    def _stops_run(self, failure: Finding) -> bool:
        """Return whether `run` would stop here. Before a free training, it makes fewer checks."""
        is_always_made = failure.check in ESSENTIAL and failure.check not in ("entry", "rewards")
        is_paid = self._context.backend.is_paid
        return is_paid or is_always_made or failure in self._evaluation_findings


def _if_needed(finding: Finding) -> Finding:
    """Turn a failure into a warning, since stored answers may make the job needless."""
    if finding.state != "failed":
        return finding
    message = f"{finding.message} It needs no job if an earlier evaluation's answers serve."
    return replace(finding, state="warning", message=message)
