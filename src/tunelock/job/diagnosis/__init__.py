"""Says why a job failed, whether a retry can help, and what to change."""

from __future__ import annotations

from dataclasses import dataclass, replace

_DATA_ADVICE = (
    "`tunelock data FILE` checks the rows of 'data:' without a job. data.columns names their "
    "columns, and 'data.bad_rows: drop' leaves bad ones out."
)
_EVALUATION_ADVICE = {
    "gpu_oom": "The evaluation ran out of GPU memory. Lower evaluate.max_new_tokens or "
    "evaluate.shots, or name a target with larger GPUs in evaluate.target. None of these retrains.",
    "host_oom": "The evaluation ran out of RAM. Lower evaluate.batch_size or "
    "evaluate.max_new_tokens, or name a target with more memory in evaluate.target. None of these "
    "retrains.",
}


@dataclass(frozen=True)
class Diagnosis:
    """Why a job has failed, and what to change."""

    cause: str
    """The kind of failure, such as `gpu_oom`, or `unknown` if no signature fits."""
    retry: bool
    """Whether running the same thing again can help."""
    evidence: list[str]
    """The lines of the log or of the reason that show the cause, as they were written."""
    advice: str
    """What to change."""

    def with_data_advice(self) -> Diagnosis:
        """Add the advice that applies only to a run whose spec has `data:`."""
        is_about_data = self.cause == "bad_data"
        return replace(self, advice=f"{self.advice} {_DATA_ADVICE}") if is_about_data else self

    def with_evaluation_advice(self) -> Diagnosis:
        """Replace advice on the training's memory, for the job that generates answers."""
        return replace(self, advice=_EVALUATION_ADVICE.get(self.cause, self.advice))


def diagnose(log: str, exit_code: int | None = None, reason: str | None = None) -> Diagnosis:
    """Return the cause of a job's failure.

    `exit_code` may give signal n as -n, 128+n or 256-n. `reason` is what the platform or the
    runner said about the ending.
    """
    # Imported late, because every job would compile these modules at start-up and most never fail.
    from tunelock.job.diagnosis.root_cause import find_root_cause

    match, retry = find_root_cause(log, exit_code, reason or "")
    return Diagnosis(match.signature.cause, retry, match.evidence, match.signature.advice)
