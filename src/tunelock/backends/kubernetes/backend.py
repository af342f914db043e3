"""Submits, follows and cleans up Jobs."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath
from typing import Any

from tunelock.backends.base import Backend, JobStatus, read_runtime
from tunelock.backends.expiry import AWS_SESSION, check_aws_keys
from tunelock.backends.kubernetes import manifests
from tunelock.backends.kubernetes.api import USE_THE_ROLE, Api, Object
from tunelock.backends.kubernetes.observed import PODS_STARTED, STATE, ObservedJob
from tunelock.backends.kubernetes.options import KubernetesOptions
from tunelock.backends.optional import CannotCheckError, run_account_checks
from tunelock.backends.pricing import OF_THE_TARGET, Price
from tunelock.errors import (
    AccessDeniedError,
    BusyError,
    InputError,
    LoginError,
    TransientError,
)
from tunelock.findings import Finding
from tunelock.job.description import Job
from tunelock.store import open_store

_OVERRUN_SECONDS = manifests.PAID_GRACE_SECONDS + 30
"""How far past its limit a pod may be billed: the kubelet notices late, and then lets it save."""
_LINGER_SECONDS = 60
"""How long a finished Job stays, so that other commands which follow it see its end too."""
_VERBS = {
    "jobs": ("create", "get", "list", "patch", "delete"),
    "secrets": ("create",),
    "services": ("create",),
    "pods": ("list",),
    "events": ("list",),
}


class KubernetesBackend(Backend):
    """A job's id here is the name of its Job."""

    name = "kubernetes"
    Options = KubernetesOptions
    options: KubernetesOptions
    is_cluster = runs_images = True
    # A pod that stops by itself is kept, with the times that its bill needs.
    kills_on_cancel = True

    def __init__(self, options: KubernetesOptions) -> None:
        super().__init__(options)
        self.nodes, self.poll_seconds = options.nodes, options.poll_seconds
        self.continuations, self.is_paid = options.max_continuations, options.price is not None

    def place(self) -> dict[str, Any]:
        cluster = self.claimed_place.get("cluster") or self._api.identify()
        return {**super().place(), "cluster": cluster}

    def origins(self) -> list[str]:
        context = self._api.login.context
        found = f"the context '{context}'" if context else "this pod"
        whose = "the target" if self.options.namespace else found
        host = self._api.login.client.configuration.host
        return [
            f"cluster: {host} (from {found})",
            f"namespace: {self._api.namespace} (from {whose})",
        ]

    def default_store(self) -> str:
        raise InputError(
            "A 'kubernetes' target has no default store.",
            "Give it a 'store': an s3:// URI, or a folder in one of its 'volume_claims'.",
        )

    def stock_image(self) -> str:
        return manifests.STOCK_IMAGE

    def count_gpus(self, variables: Mapping[str, str]) -> int:
        return self.options.gpus

    def price(self) -> Price | None:
        hourly, limit = self.options.price, self.options.max_runtime
        return Price("a pod", hourly, OF_THE_TARGET, limit, _OVERRUN_SECONDS) if hourly else None

    def check(self, job: Job) -> None:
        if not job.has_runner:
            raise InputError(
                "Kubernetes collects nothing from an image that runs as it is.",
                "Give 'train.entry'.",
            )
        is_mounted = any(map(PurePath(job.store).is_relative_to, self.options.volume_claims))
        if not (is_mounted or job.store.startswith("s3://")):
            raise InputError(
                f"store: a pod cannot reach {job.store}.",
                "Give an s3:// URI, or a folder in one of the target's 'volume_claims' that this "
                "machine has at the same path.",
            )
        self.render(job)

    def check_expiry(self, job: Job) -> Iterable[Finding]:
        return check_aws_keys(job, self.options.max_runtime) if AWS_SESSION in job.secrets else []

    def check_account(self, job: Job) -> Iterable[Finding]:
        def signed_in() -> Finding:
            try:
                self._api.identify()
            except LoginError as error:
                raise CannotCheckError(error.message, error.hint) from error
            return Finding(
                "credentials", "ok", f"The cluster has the namespace '{self._api.namespace}'."
            )

        def permitted() -> Finding:
            needed = [(verb, resource) for resource, verbs in _VERBS.items() for verb in verbs]
            needed = [pair for pair in needed if job.nodes > 1 or pair[1] != "services"]
            if denied := [" ".join(pair) for pair in needed if not self._may(*pair)]:
                return Finding("role", "failed", f"You may not {', '.join(denied)}.", USE_THE_ROLE)
            return Finding("role", "ok", "You may do all that a job needs.")

        def accepted() -> Finding:
            self._require_queue()
            try:
                self._api.create("jobs", self.render(job), dryRun="All")
            except BusyError as error:
                return Finding("quota", "warning", error.message, "`run` waits for room.")
            return Finding("quota", "ok", "The cluster accepts the Job in a dry run.")

        return run_account_checks(signed_in, {"role": permitted, "quota": accepted})

    def render(self, job: Job) -> dict[str, Any]:
        return manifests.build_job(job, self.options)

    def submit(self, job: Job, secrets: Mapping[str, str]) -> None:
        """Create the Job suspended, then what it owns, and then release it.

        Until then `find` does not show it, so any command finishes an interrupted submit.
        """
        self.check(job)
        api, request, store = self._api, self.render(job), open_store(job.store)
        # Kubernetes refuses a name only until its Job is deleted.
        if store.read(job.paths.started) or store.read(job.paths.ending):
            return
        self._require_queue()
        runtime, stays_suspended = read_runtime(job), request["spec"].get("suspend", False)
        request["spec"]["suspend"], request["metadata"]["annotations"][STATE] = True, "creating"
        path = api.path("jobs", request["metadata"]["name"])
        created = api.create("jobs", request) or api.get(path)
        if created is None:
            raise TransientError(f"The Job of {job.name} was deleted while it was submitted.")
        api.create("secrets", manifests.build_secret(created, runtime, secrets))
        if job.nodes > 1:
            api.create("services", manifests.build_service(created))
        state = f"/metadata/annotations/{STATE.replace('/', '~1')}"
        release: list[Object] = [
            {"op": "test", "path": state, "value": "creating"},
            {"op": "replace", "path": state, "value": "submitted"},
        ]
        release += (
            [] if stays_suspended else [{"op": "add", "path": "/spec/suspend", "value": False}]
        )
        try:
            api.call("PATCH", path, release)
        except InputError:
            # The test fails if another command has released or cancelled it.
            if self.find(job.name) is None:
                raise

    def find(self, name: str) -> str | None:
        seen = self._observe(manifests.object_name(name))
        exists = seen.state != "creating" if seen.job else seen.live_pods
        return seen.name if exists else None

    def status(self, job_id: str) -> JobStatus:
        seen = self._observe(job_id)
        pod = seen.job["spec"]["template"]["spec"] if seen.job and self.is_paid else {}
        most_seconds = pod.get("activeDeadlineSeconds", math.inf) + _OVERRUN_SECONDS
        return seen.status(self.options.scheduling_timeout, most_seconds)

    def logs(self, job_id: str, cursor: Any = None) -> tuple[list[str], Any]:
        seen = self._observe(job_id)
        return seen.log_page(cursor or {}) if seen.job else ([], cursor)

    def cancel(self, job_id: str) -> None:
        """Let the Job's deadline pass, which stops its pods and keeps the Job to ask about."""
        seen = self._observe(job_id)
        if seen.job and not seen.outcome:
            metadata = {"annotations": {STATE: "cancelled", PODS_STARTED: seen.pods_started}}
            self._patch(job_id, {"metadata": metadata, "spec": {"activeDeadlineSeconds": 1}})

    def clean_up(self, job: Job) -> None:
        """Keep the end of the log, and have the Job deleted with all that it owns."""
        seen = self._observe(manifests.object_name(job.name))
        if seen.outcome:
            for path, data in seen.unstored_log().items():
                open_store(job.store).create(path, data)
            seconds = _LINGER_SECONDS + math.ceil(self.poll_seconds)
            self._patch(seen.name, {"spec": {"ttlSecondsAfterFinished": seconds}})
        elif seen.job:
            path = self._api.path("jobs", seen.name)
            self._api.call("DELETE", path, {"propagationPolicy": "Background"}, passing=(404,))

    def live_jobs(self) -> list[str]:
        jobs = self._api.list_of("jobs", labelSelector=f"{manifests.OWNER_LABEL}=tunelock")
        live = (
            job for job in jobs if not ObservedJob(self._api, job["metadata"]["name"], job).outcome
        )
        names = (job["metadata"].get("annotations", {}).get("tunelock/job") for job in live)
        return sorted(filter(None, names))

    def _observe(self, job_id: str) -> ObservedJob:
        return ObservedJob(self._api, job_id, self._api.get(self._api.path("jobs", job_id)))

    def _patch(self, job_id: str, change: Object) -> None:
        self._api.call("PATCH", self._api.path("jobs", job_id), change, passing=(404,))

    def _may(self, verb: str, resource: str) -> bool:
        group = "batch" if resource == "jobs" else ""
        action = {
            "namespace": self._api.namespace,
            "group": group,
            "resource": resource,
            "verb": verb,
        }
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = self._api.call("POST", path, {"spec": {"resourceAttributes": action}})
        return bool(review and review["status"]["allowed"])

    def _require_queue(self) -> None:
        """Refuse a queue that is known to be absent, since its Job would wait for ever."""
        api, queue = self._api, self.options.queue
        if queue is None:
            return
        with suppress(AccessDeniedError):
            kueue = api.get("/apis/kueue.x-k8s.io")
            version = kueue and kueue["preferredVersion"]["groupVersion"]
            if not (
                kueue and api.get(f"/apis/{version}/namespaces/{api.namespace}/localqueues/{queue}")
            ):
                raise InputError(
                    f"queue: Kueue has no LocalQueue '{queue}' in the namespace '{api.namespace}'.",
                    "`kubectl get localqueues` lists them.",
                )

    @cached_property
    def _api(self) -> Api:
        if cluster := self.claimed_place.get("cluster"):
            return Api.at(cluster)
        return Api(self.options.context, self.options.namespace)
