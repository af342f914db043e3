"""Collects the findings of checks, so that one failure never hides what the others find."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tunelock.errors import ElsewhereError, TransientError, TunelockError
from tunelock.findings import Finding, FindingState
from tunelock.store.hub import NoTokenError

ESSENTIAL = (
    *("store", "target", "requirements", "image", "source", "entry", "rewards", "data"),
    *("inputs", "model", "lengths", "evaluation", "resume", "alongside", "secrets", "budget"),
    *("attempts", "request", "expiry", "export", "publish", "endpoints"),
)
"""The checks whose results `run` needs. Skipping one of them hides no failure."""

ACCOUNT = ("credentials", "role", "bucket", "quota", "network")
"""The findings of `Backend.check_account`."""

_NO_AWS_LOGIN = (
    "NoCredentialsError",
    "SSOTokenLoadError",
    "TokenRetrievalError",
    "UnauthorizedSSOTokenError",
)


class Checklist:
    """The findings so far, and the checks that left no result for others to build on."""

    def __init__(self, skipped: Sequence[str]) -> None:
        self.findings: list[Finding] = []
        self._skipped = skipped
        self._missing: set[str] = set()
        self._first_check_by_error: dict[str, str] = {}

    def add(self, finding: Finding) -> None:
        """Add a finding once, applying `--skip-check`. A check with a problem is not also ok."""
        if finding.check in self._skipped:
            if finding.state == "failed" and finding.check in ESSENTIAL:
                remedy = f"{finding.remedy} This check cannot be skipped."
                finding = replace(finding, remedy=remedy)
            else:
                finding = _skipped(finding.check)
        if finding.state != "ok" and not finding.remedy:
            finding = replace(finding, remedy="Try a short run first.")
        same = [other for other in self.findings if other.check == finding.check]
        if finding in same or (finding.state == "ok" and any(f.state != "ok" for f in same)):
            return
        if finding.state != "ok":
            self.findings = [f for f in self.findings if f not in same or f.state != "ok"]
        self.findings.append(finding)

    def add_error(self, name: str, error: TunelockError) -> None:
        """Add an error as a finding. If an earlier check met the same one, refer to that check."""
        self._missing.add(name)
        first = self._first_check_by_error.setdefault(str(error), name)
        self.add(finding_of(name, error) if first == name else _blocked(name, first))

    def has(self, *names: str) -> bool:
        """Return whether none of these checks has raised an error or been blocked by one."""
        return self._missing.isdisjoint(names)

    def can_run(self, names: Sequence[str], needs: Sequence[str]) -> bool:
        """Return whether all `needs` have a result. If not, mark each of `names` as blocked."""
        lacking = next((need for need in needs if need in self._missing), None)
        if lacking is None:
            return True
        self._missing.update(names)
        for name in names:
            self.add(_blocked(name, lacking))
        return False

    def run(
        self,
        names: Sequence[str],
        check: Callable[[], Iterable[Finding]],
        needs: Sequence[str] = (),
    ) -> None:
        """Run a check that gives findings under these names, unless all of them are skipped."""
        if all(name in self._skipped and name not in ESSENTIAL for name in names):
            self.findings += map(_skipped, names)
            return
        if not self.can_run(names, needs):
            return
        unanswered = list(names)
        try:
            for finding in check():
                self.add(finding)
                unanswered = [name for name in unanswered if name != finding.check]
        except TunelockError as error:
            for name in unanswered or names[-1:]:
                self.add_error(name, error)
        except Exception as error:
            # A bug in a check must not block the user's job.
            broke = f"The check itself broke: {type(error).__name__}: {error}"
            for name in unanswered or names[-1:]:
                self.add(Finding(name, "could_not_check", broke, "Please report this."))


def finding_of(check: str, error: TunelockError) -> Finding:
    """Return an error as a finding. Having no network or no login is no mistake in the spec."""
    if isinstance(error, TransientError):
        return Finding(check, "could_not_check", str(error), "Try again once it answers.")
    is_unreached = isinstance(error, ElsewhereError | NoTokenError) or _lacks_aws_login(error)
    state: FindingState = "could_not_check" if is_unreached else "failed"
    return Finding(check, state, error.message, error.hint or "Correct that, and try again.")


def _lacks_aws_login(error: BaseException | None) -> bool:
    return error is not None and (
        type(error).__name__ in _NO_AWS_LOGIN or _lacks_aws_login(error.__context__)
    )


def _blocked(name: str, cause: str) -> Finding:
    return Finding(name, "could_not_check", f"It depends on '{cause}'.", "See that check.")


def _skipped(name: str) -> Finding:
    return Finding(name, "skipped", "Skipped as asked.", f"To make it, drop --skip-check {name}.")
