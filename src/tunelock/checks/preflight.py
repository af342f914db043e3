"""The table of preflight checks, which `plan` and `run` both make on a job before it is submitted.

A new check is a function from a `Subject` to findings, and one entry in `CHECKS`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from tunelock.checks.access import (
    check_account,
    check_backup,
    check_expiry,
    check_model_access,
    check_tracker,
    hub_models,
)
from tunelock.checks.budget import check_budget
from tunelock.checks.checklist import ACCOUNT, ESSENTIAL, Checklist, finding_of
from tunelock.checks.images import check_cuda, check_platform, check_registry
from tunelock.checks.memory_estimate.check import FIT, check_fit
from tunelock.checks.memory_estimate.evaluation import EVALUATION_MEMORY, check_evaluation_memory
from tunelock.checks.packages import check_packages, wanted_packages
from tunelock.checks.rehearsal import REHEARSAL, check_rehearsal
from tunelock.checks.subject import Subject
from tunelock.checks.syntax import check_syntax, has_program
from tunelock.checks.versions import check_versions, may_conflict
from tunelock.errors import InputError, TunelockError, suggest
from tunelock.evaluation.suites import suites_of
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.runs.context import Context
from tunelock.runs.formatting import format_step_size
from tunelock.runs.jobs import as_claimed
from tunelock.spec.image import STOCK
from tunelock.store.records import Record


@dataclass(frozen=True)
class Check:
    """One entry of the table."""

    names: tuple[str, ...]
    """The names of its findings, which `--skip-check` takes."""
    run: Callable[[Subject], Iterable[Finding]]
    when: Callable[[Subject], object] = lambda _: True
    """Whether it applies to the job. A check that does not is not listed."""
    needs: tuple[str, ...] = ()
    """The preparing steps whose results it reads. If one failed, it is `could_not_check`."""


CHECKS = (
    Check(("model-access",), check_model_access, lambda s: hub_models(s.job), needs=("model",)),
    Check(("backup",), check_backup, lambda s: s.job.backup),
    Check(("versions",), check_versions, may_conflict, needs=("requirements",)),
    Check(("packages",), check_packages, lambda s: s.job.has_runner, needs=("requirements",)),
    Check(
        ("tracker",),
        check_tracker,
        lambda s: s.context.backend.is_paid and "wandb" in wanted_packages(s.job),
    ),
    Check(("platform",), check_platform, lambda s: s.environment.is_named_image, needs=("image",)),
    Check(("cuda",), check_cuda, lambda s: s.environment.contents.cuda, needs=("image",)),
    Check(
        ("registry",),
        check_registry,
        lambda s: s.context.backend.is_paid and s.environment.image.uri != STOCK,
        needs=("image",),
    ),
    *(
        Check((name,), partial(check_syntax, name), partial(has_program, name))
        for name in ("entry", "rewards", "evaluation")
    ),
    Check(
        ACCOUNT, check_account, lambda s: s.context.backend.is_paid or s.context.backend.is_cluster
    ),
    Check(("expiry",), check_expiry),
    Check(
        ("batch",),
        lambda s: [Finding("batch", "ok", format_step_size(s.job))],
        lambda s: s.job.is_recipe,
    ),
    Check(FIT, check_fit, lambda s: s.job.is_recipe, needs=("model",)),
    Check(
        REHEARSAL,
        check_rehearsal,
        lambda s: s.job.is_recipe,
        needs=("model", "data", "lengths", "source", "rewards"),
    ),
    Check(("budget",), lambda s: check_budget(s.context, s.job)),
)


class EvaluationTarget(Protocol):
    """The target that runs the evaluation's jobs."""

    @property
    def context(self) -> Context: ...

    def draft(self, training: Job, evaluation: Record) -> Job | None: ...


def require_known(skipped: Iterable[str]) -> None:
    """Refuse a `--skip-check` that names no check."""
    known = {*ESSENTIAL, "overlap", "judge", EVALUATION_MEMORY}
    known.update(name for check in CHECKS for name in check.names)
    for name in skipped:
        if name not in known:
            raise InputError(f"--skip-check: there is no check '{name}'.", suggest(name, known))


def check_job(subject: Subject) -> None:
    """Run every check that applies, and add its findings to the subject's checklist."""
    for check in CHECKS:
        if check.when(subject):
            subject.checklist.run(check.names, partial(check.run, subject), check.needs)


def check_evaluation_target(subject: Subject, target: EvaluationTarget) -> list[Finding]:
    """Check the evaluation's memory, and any target of its own. Return the findings of those."""
    checklist, context = subject.checklist, target.context
    before = list(checklist.findings)
    if any(not suite.is_reported for suite in suites_of(context.spec)):
        memory = partial(check_evaluation_memory, subject, context)
        checklist.run([EVALUATION_MEMORY], memory, ["model"])
    if context is not subject.context:
        _check_own_target(subject, target)
    return [finding for finding in checklist.findings if finding not in before]


def _check_own_target(subject: Subject, target: EvaluationTarget) -> None:
    checklist, context = subject.checklist, target.context
    try:
        if (job := target.draft(subject.job, subject.staged.evaluation)) is None:
            return
        context.backend.check(as_claimed(job, context))
    except TunelockError as error:
        checklist.add(_for_evaluation(finding_of("evaluation", error)))
        job = replace(subject.job, models={})
    if hub_models(job):
        access = check_model_access(replace(subject, context=context, job=job))
        checklist.run(["model-access"], lambda: map(_for_evaluation, access), ["model"])
    check_evaluation_account(checklist, context, job)


def check_evaluation_account(checklist: Checklist, context: Context, job: Job) -> None:
    """Check the account of a paid evaluation. `context` is that of the evaluation's target."""

    def findings() -> Iterator[Finding]:
        claimed = as_claimed(replace(job, nodes=1), context)
        return map(_for_evaluation, context.backend.check_account(claimed))

    if context.backend.is_paid:
        checklist.run(ACCOUNT, findings)


def _for_evaluation(finding: Finding) -> Finding:
    return replace(finding, message=f"For the evaluation: {finding.message}")
