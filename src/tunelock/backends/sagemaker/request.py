"""Builds the `CreateTrainingJob` request, with no network call.

The container starts either our runner or the image as it is. The fields of the target's `request`
are merged in last.
"""

from dataclasses import dataclass, field
from typing import Any

from tunelock.backends import opt_ml
from tunelock.backends.opt_ml import CHANNELS, CHECKPOINTS
from tunelock.backends.sagemaker import secrets
from tunelock.backends.sagemaker.machines import Machine
from tunelock.backends.sagemaker.options import SageMakerOptions
from tunelock.backends.sagemaker.validation import in_camel_case
from tunelock.errors import InputError
from tunelock.job.description import Job
from tunelock.job.machine import SECRETS_VARIABLE
from tunelock.job.placeholders import as_variables, expand
from tunelock.job.program.sagemaker_toolkit import as_texts
from tunelock.job.runtime import ARCHIVE
from tunelock.store import paths

_SHORTEST_PENDING_SECONDS = 1800

RUNTIME = f"{CHANNELS}/tunelock/{ARCHIVE}"
HOME = "/tmp/tunelock"
"""SageMaker mounts the job's volume on `/tmp`. The system disk is small."""

# The entrypoint of AWS's images does this, and ours replaces it: a host whose driver is older
# than the image's CUDA needs the compatibility library. It has to fit in 256 characters.
USE_CUDA_COMPATIBILITY = (
    "c=/usr/local/cuda/compat;a=$(readlink $c/libcuda.so.1|cut -d. -f3);"
    "b=$(grep -soE '[0-9]{3}[.]' /proc/driver/nvidia/version|head -c3);"
    '[ "${b:-999}" -lt "${a:-0}" ]&&export LD_LIBRARY_PATH=$c${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH};'
    'exec "$@"'
)

# Fields that a target's `request` may not set, with the remedy. With one of them, the claim, the
# run's key or the fallbacks would no longer describe the job.
_REFUSED = {
    "TrainingJobName": "the name is how a job is found again. Change the spec's 'name'",
    "RoleArn": "use the target's 'role'",
    "EnableManagedSpotTraining": "use the target's 'spot'",
    "ServerlessJobConfig": "such a job runs no container. Take it out",
    "AlgorithmSpecification.TrainingImage": "use 'image'",
    "AlgorithmSpecification.AlgorithmName": "use 'image'",
    "AlgorithmSpecification.ContainerEntrypoint": "use 'train.entry' or 'train.command'",
    "AlgorithmSpecification.ContainerArguments": "use 'train.args'",
    "ResourceConfig.InstanceType": "use the target's 'instance_type'",
    "ResourceConfig.InstanceCount": "use the target's 'instance_count'",
    "ResourceConfig.InstanceGroups": "use the target's 'instance_type' and 'instance_count'",
    "ResourceConfig.InstancePreferences": "use the target's 'fallbacks'",
    f"Environment.{SECRETS_VARIABLE}": "use the spec's 'secrets'",
}


def build_request(
    job: Job,
    options: SageMakerOptions,
    machine: Machine,
    *,
    region: str,
    role: str,
    image: str,
    secret: str,
) -> dict[str, Any]:
    """Return the request. `secret` names the job's secret, if it has one in Secrets Manager."""
    in_clear, has_secret = secrets.in_clear(job, options), bool(secrets.by_reference(job, options))
    container = with_runner(job, machine) if job.has_runner else as_it_is(job, in_clear)
    # SageMaker sets only AWS_REGION, which older versions of boto3 do not read.
    ours = {"AWS_DEFAULT_REGION": region} if job.has_runner or has_secret else {}
    ours |= {SECRETS_VARIABLE: secret} if has_secret else {}
    places = {"run_id": job.run}
    # The runner sets the job's `env` over the container's, so it wins here too.
    variables = {k: v for k, v in options.environment.items() if job.has_runner or k not in job.env}
    tags = {"tunelock:run": job.run, "tunelock:attempt": str(job.attempt), **options.tags}
    request: dict[str, Any] = {
        "TrainingJobName": job.name,
        "RoleArn": role,
        "AlgorithmSpecification": _without_empty(
            TrainingImage=image,
            TrainingInputMode="File",
            ContainerEntrypoint=container.entrypoint,
            ContainerArguments=container.arguments,
        ),
        "HyperParameters": container.hyperparameters,
        "Environment": ours | container.environment | expand(variables, places),
        "InputDataConfig": container.channels,
        "OutputDataConfig": {"S3OutputPath": f"{job.store}/{job.paths.artifacts}"},
        "CheckpointConfig": container.checkpoints,
        "ResourceConfig": {
            "InstanceType": machine.instance_type,
            "InstanceCount": job.nodes,
            "VolumeSizeInGB": machine.volume_gb,
        },
        "EnableManagedSpotTraining": machine.spot,
        "StoppingCondition": {"MaxRuntimeInSeconds": options.max_runtime},
        "Tags": [{"Key": key, "Value": expand(value, places)} for key, value in tags.items()],
    }
    request = apply_fields(request, expand(options.request, places))
    stopping = request["StoppingCondition"]
    stopping["MaxRuntimeInSeconds"] = job.limited(stopping["MaxRuntimeInSeconds"])
    _limit_waiting(stopping, options, machine)
    return _without_empty(**request)


def own_limit(options: SageMakerOptions) -> int:
    """Return the target's time limit, which its `request` may set too."""
    stopping = in_camel_case(options.request).get("StoppingCondition", {})
    return int(stopping.get("MaxRuntimeInSeconds", options.max_runtime))


def _limit_waiting(stopping: dict[str, int], options: SageMakerOptions, machine: Machine) -> None:
    if machine.spot:
        whole = stopping["MaxRuntimeInSeconds"] + options.max_wait
        stopping.setdefault("MaxWaitTimeInSeconds", whole)
    elif options.spot or any(fallback.spot for fallback in options.fallbacks):
        # It was meant for the spot machines of the list, and SageMaker refuses it for others.
        stopping.pop("MaxWaitTimeInSeconds", None)
    if options.max_pending:
        stopping.setdefault("MaxPendingTimeInSeconds", options.max_pending)
    elif machine.has_fallback and not machine.spot:
        stopping.setdefault("MaxPendingTimeInSeconds", _SHORTEST_PENDING_SECONDS)


def _without_empty(**fields: Any) -> dict[str, Any]:
    """Drop empty lists and mappings: SageMaker refuses them where it accepts none."""
    return {name: value for name, value in fields.items() if value not in ([], {})}


@dataclass(frozen=True)
class Container:
    entrypoint: list[str]
    arguments: list[str]
    channels: list[dict[str, Any]]
    environment: dict[str, str] = field(default_factory=dict)
    hyperparameters: dict[str, str] = field(default_factory=dict)
    checkpoints: dict[str, str] = field(default_factory=dict)


def with_runner(job: Job, machine: Machine) -> Container:
    """Return the container that starts our runner.

    The runner reads all else from the claim, so SageMaker's size limits never touch the spec.
    """
    prefix = ["/bin/sh", "-c", USE_CUDA_COMPATIBILITY, "sh"] if machine.has_gpu else []
    runtime = _channel("tunelock", f"{job.store}/{paths.payload(job.runtime)}/")
    return Container(
        entrypoint=[*prefix, "python3", RUNTIME],
        arguments=[job.name, job.store, job.paths.claim, HOME],
        channels=[{**runtime, "InputMode": "File"}],
    )


def as_it_is(job: Job, in_clear: list[str]) -> Container:
    """Return the container of an image that runs without our runner.

    The secrets `in_clear` stand in it as placeholders, so that the request can be shown.
    """
    for name in sorted({*job.secrets} - {*in_clear}):
        if any(f"{{secrets.{name}}}" in value for value in job.env.values()):
            raise InputError(
                f"train.env: an image that runs as it is could get {name} only in clear text.",
                f"Have it read the secret that ${SECRETS_VARIABLE} names, or add {name} to the "
                "target's 'secrets_in_clear'.",
            )
    variables = {name: f"{{secrets.{name}}}" for name in in_clear} | job.env
    places = opt_ml.fixed_places(job)
    channels = [_channel("data", _uri_of(job.data, job.store))] if job.data else []
    for name, given in job.inputs.items():
        if "node" in given:
            places[f"inputs.{name}"] = given["node"]
        else:
            channels.append(_channel(name, _uri_of(given, job.store)))
            places[f"inputs.{name}"] = f"{CHANNELS}/{name}/{given.get('file', '')}".rstrip("/")
    return Container(
        entrypoint=expand(job.command, places),
        arguments=expand(opt_ml.arguments(job), places),
        channels=channels,
        environment=as_variables(places) | expand(variables, places),
        hyperparameters=as_texts(expand(job.hyperparameters, places)),
        # With no runner to mirror them, the platform's sync is the only one. Attempts share it.
        checkpoints={"S3Uri": f"{job.store}/{job.paths.synced}", "LocalPath": CHECKPOINTS},
    )


def _uri_of(reference: dict[str, Any], store: str) -> str:
    if "tree" in reference:
        return f"{store}/{paths.payload(reference['tree'])}/"
    # SageMaker matches a prefix as plain text, so a folder's must end in a slash.
    return str(reference["uri"]) if "file" in reference else f"{reference['uri'].rstrip('/')}/"


def _channel(name: str, uri: str) -> dict[str, Any]:
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, "S3DataDistributionType": "FullyReplicated"}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def apply_fields(request: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Merge the target's `request` over ours. Tags and channels are added to ours."""
    fields = in_camel_case(given)
    for path, remedy in _REFUSED.items():
        outer, _, inner = path.partition(".")
        if outer in fields and (not inner or inner in fields[outer]):
            raise InputError(f"request.{path} cannot be passed through: {remedy}.")
    merged = _merge(request, fields)
    tags = [*request.get("Tags", []), *fields.get("Tags", [])]
    merged["Tags"] = list({tag.get("Key"): tag for tag in tags}.values())
    merged["InputDataConfig"] = [
        *request.get("InputDataConfig", []),
        *fields.get("InputDataConfig", []),
    ]
    return merged


def _merge(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    return ours | {
        key: _merge(ours[key], value) if isinstance(ours.get(key), dict) else value
        for key, value in theirs.items()
    }
