"""Runs the preflight checks before a paid job is claimed."""

from weakref import WeakSet

from tunelock.checks.enforce import enforce
from tunelock.findings import Finding
from tunelock.pipeline.evaluating.target import EvalTarget
from tunelock.pipeline.job_controller import controller_for
from tunelock.runs.context import Context
from tunelock.runs.jobs import training_job
from tunelock.runs.registration import Registration
from tunelock.runs.staged import Staged
from tunelock.staging.lengths import LengthsStep

# The contexts that have passed, so that a retried submit does not repeat the checks.
_passed: WeakSet[Context] = WeakSet()


def enforce_checks(context: Context, staged: Staged) -> None:
    """Before a paid job is claimed, raise one `InputError` that names every failed check.

    The preparing steps have made their own checks by now, and shown their warnings.
    Before a free training, only the target of its evaluation is checked.
    """
    is_evaluated_elsewhere = context.spec.evaluate.target not in (None, context.spec.target)
    is_due = context.backend.is_paid or is_evaluated_elsewhere
    if is_due and not context.options.automatic and context not in _passed:
        enforce(_findings(context, staged))
        _passed.add(context)


def _findings(context: Context, staged: Staged) -> list[Finding]:
    from tunelock.checks.checklist import Checklist
    from tunelock.checks.preflight import check_evaluation_target, check_job
    from tunelock.checks.subject import Subject

    run = Registration(context, staged).trained_as
    job = controller_for(context, training_job(context.spec, staged, run)).job
    lengths = LengthsStep(context, staged).cached()
    subject = Subject(context, staged, job, lengths.value, Checklist(context.options.skip_checks))
    if context.backend.is_paid:
        check_job(subject)
    check_evaluation_target(subject, EvalTarget(context, context.spec.evaluate.target))
    return subject.checklist.findings
