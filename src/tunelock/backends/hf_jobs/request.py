"""Builds and checks the arguments of `run_job`, and signs the link to a runner on S3."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunelock.backends.hf_jobs.options import HfJobsOptions
from tunelock.backends.optional import pytorch_image
from tunelock.errors import InputError, suggest
from tunelock.job.description import Job
from tunelock.job.runtime import ARCHIVE
from tunelock.job.stopping import LIMIT_VARIABLE
from tunelock.store import paths
from tunelock.store.hf_bucket import SCHEME, HfBucketStore, split_url
from tunelock.store.hub import TOKEN_VARIABLE
from tunelock.store.s3 import remote_errors, split_uri

OWN_LABEL = {"tunelock": "job"}
"""The label of every job that tunelock starts."""
RUNTIME_VARIABLE = "TUNELOCK_RUNTIME_URL"
_GIT_VARIABLE = "TUNELOCK_INSTALL_GIT"

AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")

_PRIVATE_REGISTRY = re.compile(r"(\d{12}\.dkr\.ecr[.-][^/]+|(localhost|127\.[\d.]+)(:\d+)?)/")

_LONGEST_SECONDS = 7 * 86_400
_SECONDS_BEFORE_FALLBACK = 900


def stock_image(options: HfJobsOptions) -> str:
    """Return PyTorch's image. The Hub promises no driver, so only Blackwell gets CUDA 13."""
    has_blackwell = any(choice.flavor.startswith("rtx-pro") for choice in options.choices)
    return pytorch_image("13.0") if has_blackwell else pytorch_image()


def runtime_path(job: Job) -> str:
    return paths.payload(job.runtime, ARCHIVE)


def build_request(job: Job, options: HfJobsOptions, namespace: str) -> dict[str, Any]:
    """Return the arguments of `run_job`, with the secrets' names only. No call is made."""
    bootstrap = Path(__file__).with_name("bootstrap.py").read_text(encoding="utf-8")
    timeout = job.limited(options.timeout)
    variables = {**options.environment, LIMIT_VARIABLE: str(timeout)}
    secrets = {TOKEN_VARIABLE, *job.secrets}
    if job.store.startswith(SCHEME):
        variables[RUNTIME_VARIABLE] = HfBucketStore(job.store).route(runtime_path(job))
    else:
        secrets.add(RUNTIME_VARIABLE)
    if not job.image and _needs_git(job):
        variables[_GIT_VARIABLE] = "1"
    longest_wait = _SECONDS_BEFORE_FALLBACK if options.fallbacks else None
    run = re.sub(r"[^A-Za-z0-9_-]", "-", job.run)[-100:]
    return {
        "namespace": namespace,
        "name": job.name,
        "labels": {**options.labels, **OWN_LABEL, "tunelock-run": run},
        "image": job.image or stock_image(options),
        # Isolated, or a `json.py` in the image's working folder would be imported.
        "command": [
            "python3",
            "-I",
            "-c",
            bootstrap,
            namespace,
            job.name,
            job.store,
            job.paths.claim,
        ],
        "env": variables,
        "secrets": sorted(secrets),
        "flavor": options.flavor,
        # Always sent: the Hub's own default is 30 minutes.
        "timeout": timeout,
        "scheduling_timeout": options.scheduling_timeout or longest_wait,
        "resource_group_id": options.resource_group,
        "volumes": [volume.model_dump(exclude_none=True) for volume in options.volumes],
    }


def _needs_git(job: Job) -> bool:
    requirements = job.requirements or {}
    texts = [requirements.get("text", ""), requirements.get("constraints", ""), *job.setup]
    return any(re.search(r"\bgit\b", text) for text in texts)


def check_flavor(flavor: str) -> None:
    from huggingface_hub import JobHardware

    known = [hardware.value for hardware in JobHardware]
    if flavor not in known:
        raise InputError(
            f"flavor: '{flavor}' is unknown.",
            f"{suggest(flavor, known)} If it is new, upgrade huggingface_hub.",
        )


def check_job(job: Job, options: HfJobsOptions) -> None:
    """Raise `InputError` for a job that is sure to fail, with no network call."""
    if not job.has_runner:
        raise InputError(
            "Hugging Face Jobs collects nothing from an image that runs as it is.",
            "Give 'train.entry', which may be a shell script that starts the image's program.",
        )
    if job.image and _PRIVATE_REGISTRY.match(job.image):
        raise InputError(
            f"image: Hugging Face Jobs logs in to no registry, so it cannot pull {job.image}.",
            "Give this target a public 'image', or 'image: stock'.",
        )
    if job.store.startswith(SCHEME):
        _check_volumes(job.store, options)
    elif not job.store.startswith("s3://"):
        raise InputError(
            f"store: a job on Hugging Face cannot reach {job.store}.",
            "Leave 'store' out, or give hf://buckets/owner/name or s3://bucket/path.",
        )
    needed = [job.store, *job.uris]
    needed += [model.get("name", "") for model in job.models.values() if "tree" not in model]
    on_s3 = [uri for uri in needed if uri.startswith("s3://")]
    if on_s3 and not set(AWS_KEYS) <= set(job.secrets):
        raise InputError(
            f"secrets: a job on Hugging Face has no AWS role, and needs keys for {on_s3[0]}.",
            f"Export them and write 'secrets: [{', '.join(AWS_KEYS)}]', with AWS_SESSION_TOKEN if "
            "they are temporary.",
        )


def _check_volumes(store: str, options: HfJobsOptions) -> None:
    """Refuse a writable volume over the store, which holds shipped code and other runs."""
    bucket, root = split_url(store)
    for volume in options.volumes:
        shorter, longer = sorted((root, (volume.path or "").strip("/")), key=len)
        overlaps = not shorter or f"{longer}/".startswith(f"{shorter}/")
        if volume.source == bucket and not volume.read_only and overlaps:
            raise InputError(
                f"volumes: through {volume.mount_path}, the program could overwrite the store "
                f"{store}.",
                "Mount it read-only, or mount another bucket.",
            )


def signed_link(uri: str, secrets: Mapping[str, str]) -> str:
    """Return a presigned URL, by which a job with no S3 client yet fetches its runner.

    It is signed with the job's own keys, which also tests them before a machine is paid for.
    """
    import boto3
    from botocore.config import Config

    bucket, key = split_uri(uri)
    session = boto3.Session(
        aws_access_key_id=secrets["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=secrets["AWS_SECRET_ACCESS_KEY"],
        aws_session_token=secrets.get("AWS_SESSION_TOKEN"),
    )

    def client(region: str | None) -> Any:
        retries = {"mode": "standard", "max_attempts": 2}
        config = Config(signature_version="s3v4", retries=retries, connect_timeout=15)
        return session.client("s3", region_name=region, config=config)

    with remote_errors(f"{uri} (with the keys under 'secrets')"):
        reply = client(None).list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
        # A client follows S3 to the bucket's region. A link must be signed for it.
        region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        at = {"Bucket": bucket, "Key": key}
        return str(client(region).generate_presigned_url("get_object", at, _LONGEST_SECONDS))
