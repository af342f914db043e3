"""Checks of a Hugging Face account: the token, the namespace, the bucket and the flavor."""

import configparser
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from tunelock.backends.expiry import AWS_SESSION, check_aws_keys, check_lasts
from tunelock.backends.hf_jobs.jobs import PLATFORM, Jobs, offered_flavors, own_namespace, whoami
from tunelock.backends.hf_jobs.options import HfJobsOptions
from tunelock.backends.optional import CannotCheckError, run_account_checks
from tunelock.errors import InputError, suggest
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.store import open_store, paths
from tunelock.store.hf_bucket import SCHEME, split_url
from tunelock.store.hub import hub_errors, require_token, signed_in

DEFAULT_BUCKET = "tunelock"


def check_account(options: HfJobsOptions, job: Job) -> Iterator[Finding]:
    def namespace() -> str:
        return options.namespace or own_namespace()

    others = {
        "role": lambda: _rights(namespace(), job.name),
        "bucket": lambda: _bucket(job.store, namespace()),
        "quota": lambda: _flavors(options),
    }
    return run_account_checks(_credentials, others)


def check_expiry(options: HfJobsOptions, job: Job) -> Iterator[Finding]:
    if expires_at := min(_token_expiries(), default=None):
        remedy = "Make a token in your account's settings on the Hub and export it as HF_TOKEN"
        yield check_lasts(job, "The Hugging Face token", expires_at, remedy, options.timeout)
    if AWS_SESSION in job.secrets:
        yield from check_aws_keys(job, options.timeout)


def _token_expiries() -> Iterator[float]:
    """Yield the token's expiry as the Hub gives it, and as `hf auth login` has noted it."""
    from huggingface_hub import constants

    if expiry := whoami().get("auth", {}).get("expiresAt"):
        yield datetime.fromisoformat(expiry).timestamp()
    logins = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, ValueError):
        logins.read(constants.HF_STORED_TOKENS_PATH, encoding="utf-8")
        token = require_token(PLATFORM)
        for login in logins.values():
            if login.get("hf_token") == token and "expires_at" in login:
                yield float(login["expires_at"])


def _credentials() -> Finding:
    try:
        require_token(PLATFORM)
    except InputError as error:
        raise CannotCheckError(error.message, error.hint) from None
    user = whoami()
    if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
        problem = f"The Hugging Face token of {user['name']} may only read."
        remedy = "Log in with one that may run jobs and write to buckets."
        return Finding("credentials", "failed", problem, remedy)
    return Finding("credentials", "ok", f"Signed in to Hugging Face as {user['name']}.")


def _rights(namespace: str, job_name: str) -> Finding:
    """List jobs, as every submit does first. If that is refused, the job would be too."""
    Jobs(namespace).named(job_name)
    return Finding("role", "ok", f"The token reaches the jobs of '{namespace}'.")


def _bucket(store: str, namespace: str) -> Finding:
    from huggingface_hub.errors import BucketNotFoundError

    if store != f"{SCHEME}buckets/{namespace}/{DEFAULT_BUCKET}":
        open_store(store).children(paths.STEPS)
        return Finding("bucket", "ok", f"{store} can be listed.")
    with hub_errors(store):
        try:
            is_private = signed_in(store).bucket_info(split_url(store)[0]).private
        except BucketNotFoundError:
            return Finding("bucket", "ok", f"The default bucket {store} will be created.")
    if is_private:
        return Finding("bucket", "ok", f"{store} exists and is private.")
    problem = f"{store} is public, and would show your code, data and models to anyone."
    return Finding("bucket", "failed", problem, "Make it private, or give the target a 'store'.")


def _flavors(options: HfJobsOptions) -> Finding:
    try:
        offered = offered_flavors()
    except InputError as error:
        raise CannotCheckError(error.message, error.hint) from None
    flavors = [choice.flavor for choice in options.choices]
    for flavor in flavors:
        if flavor not in offered:
            problem = f"The Hub does not offer the flavor '{flavor}'."
            return Finding("quota", "failed", problem, suggest(flavor, offered))
    if getattr(offered[options.flavor], "availability", None) == "not_available":
        problem = f"The Hub has no {options.flavor} free now, so the job would wait."
        return Finding("quota", "warning", problem, "Choose another flavor to start sooner.")
    return Finding("quota", "ok", f"The Hub offers {', '.join(flavors)}.")
