"""Checks of an AWS account, from its login to its quotas, and creating the default bucket."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tunelock.backends.optional import CannotCheckError, Check, run_account_checks
from tunelock.backends.sagemaker.connection import (
    BadLoginError,
    Connection,
    NotSignedInError,
    RefusedError,
)
from tunelock.backends.sagemaker.machines import Machine
from tunelock.backends.sagemaker.network import check_network
from tunelock.backends.sagemaker.settings import BY_DEFAULT, Settings
from tunelock.errors import InputError
from tunelock.findings import Finding
from tunelock.job.description import Job

_SERVICE = "sagemaker.amazonaws.com"

STORE_PREFIX = "tunelock"

# Parts of an upload that was cut off are billed until they are aborted.
_ABORT_UPLOADS = {
    "ID": "abort-unfinished-uploads",
    "Status": "Enabled",
    "Filter": {"Prefix": f"{STORE_PREFIX}/"},
    "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 7},
}

LONGEST_RUN = "Longest run time for a training job"


def check_account(
    settings: Settings, job: Job, machines: list[Machine], runtime: int, vpc: dict[str, Any] | None
) -> Iterator[Finding]:
    others: dict[str, Check] = {
        "role": lambda: _role(settings),
        "bucket": lambda: _bucket(settings, job.store),
        "quota": lambda: check_quotas(settings.connection, machines, job.nodes, runtime),
    }
    if vpc and job.nodes > 1:
        others["network"] = lambda: check_network(settings.connection, vpc, machines)
    return run_account_checks(
        _if_allowed(lambda: _credentials(settings)),
        {name: _if_allowed(check) for name, check in others.items()},
    )


def _if_allowed(check: Check) -> Check:
    """Wrap a check, so that a missing login or permission gives `could_not_check`."""

    def make() -> Finding:
        try:
            return check()
        except BadLoginError:
            raise
        except (NotSignedInError, RefusedError) as error:
            raise CannotCheckError(error.message, error.hint) from None

    return make


def _credentials(settings: Settings) -> Finding:
    identity = settings.connection.identity()
    return Finding("credentials", "ok", f"Signed in as {identity}, in {settings.region}.")


def _role(settings: Settings) -> Finding:
    arn, origin = settings.role, settings.found["role"][1]
    name = arn.rpartition("/")[2]
    try:
        role = settings.connection.call("iam", "get_role", RoleName=name)["Role"]
    except RefusedError as refusal:
        if refusal.aws_code != "NoSuchEntity":
            raise
        problem = f"The account {settings.account} has no role '{name}' ({origin})."
        return Finding("role", "failed", problem, "Check its name, or use the target's 'stack'.")
    if role["Arn"].lower() != arn.lower():
        problem = f"The role {arn} ({origin}) has another path."
        return Finding("role", "failed", problem, f"Write {role['Arn']}.")
    if not _trusts_sagemaker(role.get("AssumeRolePolicyDocument", {})):
        problem = f"The role {arn} ({origin}) does not trust SageMaker."
        remedy = f"In its trust policy, allow sts:AssumeRole to the service {_SERVICE}."
        return Finding("role", "failed", problem, remedy)
    return Finding("role", "ok", f"{arn} exists and trusts SageMaker.")


def _trusts_sagemaker(policy: Any) -> bool:
    """Return whether a trust policy may match SageMaker. Conditions are not evaluated."""
    policy = json.loads(policy) if isinstance(policy, str) else policy
    for statement in _as_list(policy.get("Statement", [])):
        principal = statement.get("Principal", "*")
        named = ["*"] if principal == "*" else _as_list(principal.get("Service", []))
        is_named = any(name == "*" or name.startswith("sagemaker.") for name in named)
        actions = {action.lower() for action in _as_list(statement.get("Action", "*"))}
        may_assume = "sts:assumerole" in actions or any("*" in action for action in actions)
        if statement.get("Effect") == "Allow" and is_named and may_assume:
            return True
    return False


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _bucket(settings: Settings, store: str) -> Finding:
    name, _, prefix = store.removeprefix("s3://").partition("/")
    with suppress(InputError):
        settings.bucket  # noqa: B018 - Looking it up notes its origin.
    if not find_bucket(settings, name, prefix):
        return Finding("bucket", "ok", f"The default bucket {name} will be created.")
    return Finding("bucket", "ok", f"The bucket {name} can be listed.")


def prepare_bucket(settings: Settings) -> None:
    """Create the default bucket. One that the user named must exist: it may be a typing error."""
    if not find_bucket(settings, settings.bucket, STORE_PREFIX):
        _create_bucket(settings)


def find_bucket(settings: Settings, name: str, prefix: str) -> bool:
    """Return whether a usable bucket exists. Only the default one may be absent."""
    region, call = settings.region, settings.connection.call
    known, origin = settings.found.get("bucket", (None, ""))
    key = "bucket" if known == name else "store"
    origin = origin if known == name else "the store"
    # Anyone can work out the default's name, and so could have taken it first.
    owner = {"ExpectedBucketOwner": settings.account} if origin == BY_DEFAULT else {}
    try:
        found = call("s3", "head_bucket", Bucket=name, **owner)
    except RefusedError as refusal:
        if refusal.is_denial:
            # A policy may open only the store's own part of a bucket.
            with suppress(RefusedError):
                call("s3", "list_objects_v2", Bucket=name, Prefix=f"{prefix}/", MaxKeys=1, **owner)
                return True
            raise InputError(
                f"The bucket {name} ({origin}) is another account's, or you may not list it.",
                f"Give the target a '{key}' of your own.",
            ) from None
        if refusal.aws_code not in ("404", "NoSuchBucket"):
            raise
        if origin != BY_DEFAULT:
            raise InputError(
                f"The bucket {name} ({origin}) does not exist.",
                f"Check its name, or create it with `aws s3 mb s3://{name} --region {region}`.",
            ) from None
        return False
    if found.get("BucketRegion", region) != region:
        raise InputError(
            f"The bucket {name} ({origin}) is in {found['BucketRegion']}, but a job in {region} "
            "reads only from its own region.",
            f"Change the target's '{key}' or 'region'.",
        )
    return True


def _create_bucket(settings: Settings) -> None:
    """Create the default bucket. AWS makes a new one private and encrypted."""
    name, region, call = settings.bucket, settings.region, settings.connection.call
    where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
    try:
        call("s3", "create_bucket", Bucket=name, **({} if region == "us-east-1" else where))
    except RefusedError as refusal:
        if refusal.aws_code in ("BucketAlreadyOwnedByYou", "OperationAborted"):
            return
        raise InputError(
            f"Cannot create the bucket {name}: {refusal.text.rstrip('.')}.",
            "Give the target a 'bucket' or a 'stack' that exists.",
        ) from None
    # A notebook's role may create a bucket but not set its rules.
    with suppress(RefusedError):
        rules = {"Rules": [_ABORT_UPLOADS]}
        call("s3", "put_bucket_lifecycle_configuration", Bucket=name, LifecycleConfiguration=rules)


def check_quotas(
    connection: Connection, machines: list[Machine], nodes: int, runtime: int
) -> Finding:
    """Compare the account's quotas with a job's needs.

    Only the first machine's quotas fail the check, since a fallback with none is passed over.
    """
    needs = [_needs(machine, nodes) | {LONGEST_RUN: runtime} for machine in machines]
    limits = _limits(connection, {name for need in needs for name in need})
    for index, need in enumerate(needs):
        short = [name for name in need if limits.get(name, need[name]) < need[name]]
        if not short:
            continue
        who = f"the fallback {machines[index].instance_type}" if index else "this job"
        problems = [
            f"The quota '{name}' is {limits[name]}, and {who} needs {need[name]}." for name in short
        ]
        remedy = quota_remedy(connection.region, short)
        return Finding("quota", "warning" if index else "failed", " ".join(problems), remedy)
    name = _quota_name(machines[0])
    if name not in limits:
        problem = f"Service Quotas lists no '{name}' in {connection.region}."
        remedy = "Check that this region offers the instance type."
        return Finding("quota", "could_not_check", problem, remedy)
    return Finding("quota", "ok", f"The quota '{name}' is {limits[name]}.")


def quota_remedy(region: str, short: list[str]) -> str:
    """Return the remedy for the quotas in `short`, which is empty if they are unknown."""
    ask = f"Ask for more under Service Quotas, Amazon SageMaker, in {region}"
    if not short:
        return f"{ask}."
    is_time = all("run time" in name for name in short)
    other = "lower 'max_runtime'" if is_time else "choose other machines"
    return f"{ask}, or {other}."


def _quota_name(machine: Machine) -> str:
    return f"{machine.instance_type} for {'spot ' * machine.spot}training job usage"


def _needs(machine: Machine, nodes: int) -> dict[str, int]:
    needs = {_quota_name(machine): nodes}
    # Asked for only when needed: an unlisted name costs every page of both long lists.
    if nodes > 1:
        kind = f"{'spot ' * machine.spot}training job"
        needs[f"Maximum number of instances per {kind}"] = nodes
        needs[f"Number of instances across all {kind}s"] = nodes
    return needs


def _limits(connection: Connection, names: set[str]) -> dict[str, int]:
    """Return quotas by name. AWS finds one only by an opaque code, so all are listed.

    A quota that was never set is only in the list of defaults.
    """
    found: dict[str, int] = {}
    for operation in ("list_service_quotas", "list_aws_default_service_quotas"):
        asked = {"ServiceCode": "sagemaker", "MaxResults": 100}
        while names - found.keys():
            page = connection.call("service-quotas", operation, **asked)
            for quota in page["Quotas"]:
                if quota["QuotaName"] in names and "Value" in quota:
                    found.setdefault(quota["QuotaName"], int(quota["Value"]))
            if not page.get("NextToken"):
                break
            asked["NextToken"] = page["NextToken"]
    return found
