"""Calls AWS within its rate limits, and turns its errors into transient and permanent ones."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

from tunelock.errors import InputError, LoginError, TransientError, suggest
from tunelock.store.s3 import is_credentials_outage, is_login_fault, reread_expired_keys

_TRANSIENT = ("Throttl", "TooManyRequests", "RequestLimitExceeded", "SlowDown", "RequestTimeout")
_DENIED = ("AccessDenied", "Unauthorized", "403")
_BAD_CREDENTIALS = (
    "ExpiredToken",
    "RequestExpired",
    "InvalidClientTokenId",
    "InvalidAccessKeyId",
    "UnrecognizedClient",
    "InvalidSignature",
    "SignatureDoesNotMatch",
)
_SIGN_IN = "Sign in (`aws configure` or `aws sso login`), or name a 'profile' in the target."

# A boto3 session must not make two clients at once.
_lock = threading.RLock()

# Calls a second.
_RATES = {
    "CreateTrainingJob": 1,
    "DescribeTrainingJob": 5,
    "ListTrainingJobs": 2,
    "StopTrainingJob": 1,
    "DescribeLogStreams": 25,
    "GetLogEvents": 10,
}
# Calls do not arrive as evenly as they are sent.
_SECOND = 1.05

_turns_lock = threading.Lock()
_turns: dict[tuple[str, str], deque[float]] = {}


class NotSignedInError(LoginError):
    """This machine has no AWS credentials, or cannot renew them."""


class RefusedError(InputError):
    """AWS refused a call, and would refuse it again."""

    code = "aws_refused"

    def __init__(self, what: str, aws_code: str, text: str) -> None:
        super().__init__(f"AWS refused {what} ({aws_code}): {text.rstrip('.')}.")
        self.args = what, aws_code, text
        self.what, self.aws_code, self.text = what, aws_code, text
        if self.is_denial:
            self.hint = "The caller policy in `tunelock stack` holds what tunelock needs."
        elif isinstance(self, LoginError):
            self.hint = _SIGN_IN

    @property
    def is_denial(self) -> bool:
        return self.aws_code.startswith(_DENIED)


class BadLoginError(LoginError, RefusedError):
    """AWS does not know the credentials, or they have expired."""


@dataclass(frozen=True)
class Connection:
    """Makes calls to AWS under one profile, in one region."""

    profile: str | None
    region: str
    is_paced: bool = True

    def client(self, service: str) -> Any:
        with _lock, aws_errors(service):
            return _client(self, service, _variables())

    def call(self, service: str, operation: str, **parameters: Any) -> Any:
        client = self.client(service)
        with aws_errors(f"{service}:{client.meta.method_to_api_mapping[operation]}"):
            return getattr(client, operation)(**parameters)

    def identity(self) -> str:
        """Return the caller's ARN. It is cached, since a backend is made anew for each poll."""
        return _identity(self, _variables())


@contextmanager
def aws_errors(what: str) -> Iterator[None]:
    """Turn botocore's errors into tunelock's. `what` names the call in the message."""
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        code = str(error.response.get("Error", {}).get("Code"))
        text = str(error.response.get("Error", {}).get("Message"))
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if status >= 500 or status == 429 or code.startswith(_TRANSIENT):
            raise TransientError(f"AWS could not answer {what} ({code}): {text}") from None
        kind = BadLoginError if code.startswith(_BAD_CREDENTIALS) else RefusedError
        raise kind(what, code, text) from None
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    ) as error:
        raise TransientError(f"Cannot reach AWS for {what}: {error}") from None
    except exceptions.ParamValidationError:
        # Its text quotes the values, which may be secrets.
        raise InputError(f"A name given for {what} is malformed.", "Check the target.") from None
    except (exceptions.BotoCoreError, RuntimeError) as error:
        message = f"Cannot call AWS for {what}: {str(error).rstrip('.')}."
        if is_credentials_outage(error):
            raise TransientError(message) from None
        if is_login_fault(error):
            raise NotSignedInError(message, _SIGN_IN) from None
        if isinstance(error, RuntimeError):
            raise
        raise InputError(message, _SIGN_IN) from None


def profiles() -> dict[str, dict[str, Any]]:
    """Return this machine's profiles with their settings, with no network call."""
    return _profiles(_variables())


def require_profile(name: str, origin: str) -> None:
    if name not in profiles():
        hint = suggest(name, profiles()) or f"Create it with `aws configure --profile {name}`."
        raise InputError(f"There is no AWS profile '{name}' ({origin}) on this machine.", hint)


@cache
def loader() -> Any:
    """Return one shared reader of API descriptions, since SageMaker's takes long to parse."""
    from botocore.loaders import create_loader

    return create_loader()


def _variables() -> frozenset[tuple[str, str]]:
    """Return the AWS variables as a cache key. A long-lived process may see them change."""
    return frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))


@lru_cache(maxsize=4)
def _profiles(variables: object) -> dict[str, dict[str, Any]]:
    from botocore.session import Session

    with aws_errors("its profiles"):
        return dict(Session().full_config["profiles"])


@lru_cache(maxsize=8)
def _session(profile: str | None, variables: object) -> Any:
    import boto3
    from botocore.session import Session

    core = Session(profile=profile)
    core.register_component("data_loader", loader())
    session = boto3.Session(botocore_session=core)
    reread_expired_keys(session, profile)
    return session


@lru_cache(maxsize=32)
def _client(connection: Connection, service: str, variables: object) -> Any:
    from botocore.config import Config

    # Three tries with jitter. Longer outages are the caller's to wait out.
    config = Config(retries={"mode": "standard"}, connect_timeout=10)
    made = _session(connection.profile, variables).client(service, connection.region, config=config)
    if connection.is_paced:
        made.meta.events.register("before-send", partial(await_turn, connection.region))
    return made


@lru_cache(maxsize=8)
def _identity(connection: Connection, variables: object) -> str:
    return str(connection.call("sts", "get_caller_identity")["Arn"])


def await_turn(region: str, event_name: str, **_: object) -> None:
    """Sleep until a call is within the rate that AWS allows an account in a region.

    This handles botocore's `before-send` event, so that its own retries are paced too.
    """
    operation = event_name.rpartition(".")[2]
    if (rate := _RATES.get(operation)) is None:
        return
    with _turns_lock:
        now = time.monotonic()
        turns = _turns.setdefault((region, operation), deque([-math.inf] * rate, maxlen=rate))
        turn = max(now, turns[0] + _SECOND)
        turns.append(turn)
    time.sleep(turn - now)
