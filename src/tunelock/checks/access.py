"""Checks the job's logins: to the cloud account, to the Hub and to Weights & Biases."""

from collections.abc import Iterator
from contextlib import suppress

from tunelock.budget.cost_estimate import capped
from tunelock.checks.subject import Subject
from tunelock.errors import TunelockError
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.runs.context import Context
from tunelock.runs.jobs import as_claimed
from tunelock.spec.image import STOCK
from tunelock.store.hub import TIMEOUT_SECONDS, TOKEN_VARIABLE, find_token, hub_errors
from tunelock.store.records import Record

_CHECK = "model-access"
_LOADABLE = (".safetensors", ".bin")
_WANDB_KEY = "WANDB_API_KEY"
_WANDB_OFFLINE = ("offline", "disabled", "dryrun")


def check_account(subject: Subject) -> Iterator[Finding]:
    """Ask the backend whether the account has the credentials, role, bucket and quota."""
    context = subject.context
    for finding in context.backend.check_account(capped(context, as_claimed(subject.job, context))):
        # A store that cannot be read has its own finding, and its name may be a stand-in.
        if finding.check != "bucket" or subject.checklist.can_run(["bucket"], ["store"]):
            yield finding


def check_expiry(subject: Subject) -> Iterator[Finding]:
    """Ask the backend whether the job's credentials outlast its time limit."""
    context = subject.context
    # A login that does not work has its own finding.
    with suppress(TunelockError):
        yield from context.backend.check_expiry(capped(context, as_claimed(subject.job, context)))


def hub_models(job: Job) -> list[Record]:
    """Return the job's model and its base, where they are on the Hub."""
    model = job.models.get("model", {})
    return [reference for reference in (model, model.get("base") or {}) if "hub" in reference]


def check_model_access(subject: Subject) -> Iterator[Finding]:
    """Check that the job can download its model.

    The Hub is always asked, since cached files say nothing of what a token may read today.
    """
    import huggingface_hub as hub

    context, job = subject.context, subject.job
    for reference in hub_models(job):
        repo = reference["hub"]
        with hub_errors(f"the model '{repo}'"):
            info = hub.HfApi().model_info(
                repo, revision=reference["commit"], timeout=TIMEOUT_SECONDS
            )
            files = [sibling.rfilename for sibling in info.siblings or []]
            weights = next((name for name in files if name.endswith(_LOADABLE)), None)
            if info.gated and files:
                # A gated model's card is open to all, and at times its config is too.
                url = hub.hf_hub_url(repo, weights or files[-1], revision=reference["commit"])
                hub.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
        if job.is_recipe and weights is None:
            yield Finding(
                _CHECK,
                "failed",
                f"{repo} has no weights that transformers can load.",
                "Name the repository with its .safetensors files, not a GGUF or ONNX copy.",
            )
        elif info.gated or info.private:
            kind = "private" if info.private else "gated"
            yield _token_finding(
                _CHECK, context, job, f"{repo} is {kind}, and your token may read it"
            )
        else:
            yield Finding(_CHECK, "ok", f"{repo} is public.")


def check_backup(subject: Subject) -> Iterator[Finding]:
    """Check that the job gets the token with which it writes its backup to the Hub."""
    context, job = subject.context, subject.job
    yield _token_finding("backup", context, job, f"The backup to {job.backup} needs your token")


def check_tracker(subject: Subject) -> Iterator[Finding]:
    """Check that the job can log in to Weights & Biases, or its trainer would not start."""
    context, job = subject.context, subject.job
    variables = {**(context.target.options.get("environment") or {}), **job.env}
    if _WANDB_KEY in job.secrets or _WANDB_KEY in variables:
        yield Finding("tracker", "ok", f"The job gets {_WANDB_KEY}.")
    elif str(variables.get("WANDB_MODE")).lower() in _WANDB_OFFLINE:
        yield Finding("tracker", "ok", "W&B is offline, and needs no key.")
    else:
        # A node, an image or a setup command may have a login of its own.
        is_stock = _is_bare_container(context) and subject.environment.image.uri == STOCK
        yield Finding(
            "tracker",
            "failed" if is_stock and not job.setup else "warning",
            f"train.args.report_to names wandb, but no {_WANDB_KEY} reaches the job.",
            f"Export it and add 'secrets: [{_WANDB_KEY}]', or set train.env.WANDB_MODE to offline.",
        )


def _is_bare_container(context: Context) -> bool:
    return context.backend.runs_images and not context.backend.has_users_logins


def _token_finding(check: str, context: Context, job: Job, fact: str) -> Finding:
    backend = context.target.backend
    is_automatic = backend == "hf_jobs" or (backend == "local" and job.image is None)
    if TOKEN_VARIABLE in job.secrets or (is_automatic and find_token()):
        return Finding(check, "ok", f"{fact}. The job gets the token.")
    # A machine that outlives its jobs may have a login of its own, or the files in its cache.
    is_certain = context.backend.is_paid and _is_bare_container(context)
    return Finding(
        check,
        "failed" if is_certain else "warning",
        f"{fact}, but no token reaches the job.",
        f"Log in with `hf auth login`, and add 'secrets: [{TOKEN_VARIABLE}]'.",
    )
