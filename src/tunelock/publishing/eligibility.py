"""Refuses to publish or promote a run that is unfinished, or has not passed its current gate."""

from tunelock.errors import InputError, TunelockError
from tunelock.evaluation.verdict import Verdict
from tunelock.reports.summary import summarize
from tunelock.runs.attempts import Attempt
from tunelock.runs.run import Run
from tunelock.runs.sweep_size import sweep_size
from tunelock.runs.verdicts import gate_limits, has_current_verdict


class GateNotPassedError(TunelockError):
    """The run's gate has failed, or was inconclusive."""

    code = "gate_failed"
    exit_code = 3


def require_publishable(run: Run, verb: str = "publish") -> tuple[Attempt, Verdict | None]:
    """Return the attempt that holds the model, and the verdict. Raise if the run is unfit."""
    done = f"{verb.removesuffix('e')}ed"
    if not run.trains:
        subject = run.record.get("subject", {}).get("run")
        hint = f"The run that it evaluated is {subject}." if subject else ""
        raise InputError(f"{run.id} only evaluated a model, and has none to {verb}.", hint)
    summary, attempt = summarize(run), run.training.latest()
    finish = f"Finish it with `tunelock run {run.id}`."
    if attempt is None or summary["status"] not in ("succeeded", "gate_failed"):
        state = summary["status"].replace("_", " ")
        raise InputError(f"{run.id} cannot be {done}: its status is '{state}'.", finish)
    verdict = Verdict.model_validate(summary["evaluation"]) if summary["evaluation"] else None
    gate_results = {suite.gate for suite in verdict.all_suites if suite.gate} if verdict else set()
    if verdict and not verdict.passed:
        how = "failed" if "failed" in gate_results else "was inconclusive"
        raise GateNotPassedError(
            f"{run.id} is not {done}, since its gate {how}: {'; '.join(verdict.reasons)}.",
            "To evaluate it on more rows or with another gate, which trains nothing, change "
            f"'evaluate' in its spec and run that, or use `tunelock run {run.id} --set "
            "evaluate.KEY=VALUE`.",
        )
    is_gated = bool(gate_limits(run.invocation().spec.get("evaluate")))
    is_stale = verdict is not None and not has_current_verdict(run)
    if is_stale or (is_gated and not gate_results):
        what = "gate" if is_gated else "evaluation"
        raise InputError(
            f"{run.id} cannot be {done}: it has no verdict under its current {what}.", finish
        )
    if verdict and gate_results and verdict.sweep_size < (size := sweep_size(run)):
        raise InputError(
            f"{run.id} cannot be {done}: its sweep has grown to {size:,} runs since it passed "
            "its gate.",
            f"`tunelock run {run.id}` corrects its verdict for that, and starts no job.",
        )
    return attempt, verdict
