"""The errors that users see.

Each has a `message` that names the value and the cause, a `hint` with the remedy, and a `code`.
Programs branch on the class or the code, never on the wording.
"""

from __future__ import annotations

from difflib import get_close_matches
from typing import Iterable


class TunelockError(Exception):
    """An expected failure, which is shown without a traceback. It is the base of all others."""

    message: str
    """The value and the cause."""
    hint: str
    """The remedy, or an empty string. `str(error)` is the message followed by the hint."""
    code: str = "failed"
    """The kind of failure. Branch on this, and not on the wording."""
    exit_code: int = 1
    """What a command exits with."""

    def __init__(self, message: str = "", hint: str = "") -> None:
        super().__init__(message)
        self.message = str(message)
        self.hint = hint

    def __str__(self) -> str:
        separator = "\n" if "\n" in self.message else " "
        return f"{self.message}{separator}{self.hint}" if self.hint else self.message

    def prefixed(self, prefix: str) -> TunelockError:
        """Say where the error arose, such as in which file, and return it to be raised again."""
        self.message = f"{prefix}{self.message}"
        return self


class InputError(TunelockError):
    """A mistake in a spec, a file or an argument, or a failed check."""

    code = "invalid_input"
    exit_code = 2


class NotFoundError(InputError):
    """A named run, store, bucket, repository or file does not exist."""

    code = "not_found"


class AccessDeniedError(InputError):
    """The login is missing, or may not read or write what is named."""

    code = "access_denied"


class LoginError(AccessDeniedError):
    """There is no login, or it has expired or is unknown."""

    code = "not_signed_in"


class NoQuotaError(InputError):
    """The account may not have this machine. One of the target's fallbacks may do."""


class PaymentRequiredError(InputError):
    """The account has no credit or plan for this."""

    code = "payment_required"


class StorageFullError(TunelockError):
    """A store has no room left."""

    code = "storage_full"


class MissingExtraError(InputError):
    """The work needs an optional part of tunelock that is not installed."""

    code = "missing_extra"


class OverBudgetError(TunelockError):
    """The budget does not cover the next job or the next call to an endpoint.

    A larger one continues the work.
    """

    code = "over_budget"
    exit_code = 4


class TransientError(TunelockError):
    """A store, a platform or a server cannot be reached. Trying again may help."""

    code = "unreachable"


class OutageError(TransientError):
    """A transient fault that was retried for as long as is allowed. Nothing retries it again."""


class BusyError(TunelockError):
    """The platform has no room for a job now, and will when others end."""

    code = "busy"
    exit_code = 5


class StoppedError(TunelockError):
    """The run was cancelled."""

    code = "cancelled"


class ElsewhereError(TunelockError):
    """A job can be asked about only on the machine that started it."""

    code = "other_machine"


class DamagedError(TunelockError):
    """Stored files are missing, or differ from their manifest."""

    code = "damaged"


def nearest_word(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is probably a misspelling of."""
    return next(iter(get_close_matches(word.lower(), sorted(known), n=1)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence naming the nearest known word, or all of them if none is near."""
    choices = sorted(known)
    nearest = nearest_word(word, choices)
    if nearest:
        return f"Did you mean '{nearest}'?"
    return f"Choose from: {', '.join(choices)}." if choices else ""
