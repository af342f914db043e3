"""Works out a job's status and log from its Job, its pods, their events and the store."""

import math
import time
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import takewhile

from tunelock.backends.base import Ending, JobStatus
from tunelock.backends.kubernetes.api import Api, Object
from tunelock.backends.kubernetes.manifests import CONTAINER, JOB_LABEL, QUEUE_LABEL
from tunelock.store import Store, open_store, paths
from tunelock.store.records import peek_record
from tunelock.store.streams import Stream
from tunelock.words import duration

STATE = "tunelock/state"
"""An annotation: `creating` until the Job has its Secret, then `submitted`, or `cancelled`."""
PODS_STARTED = "tunelock/pods-started"
"""An annotation that keeps, for the bill, when the pods of a cancelled Job had started."""

_CHUNKS_IN_A_PAGE = 16


@dataclass
class ObservedJob:
    """A job as the cluster has it now. Its pods may outlive a Job that somebody has deleted."""

    api: Api
    name: str
    job: Object | None

    @property
    def state(self) -> str | None:
        return self._annotations.get(STATE)

    @property
    def outcome(self) -> Object | None:
        """The condition `Complete` or `Failed`, if the Job has it."""
        return self.job and (_condition(self.job, "Complete") or _condition(self.job, "Failed"))

    @cached_property
    def pods(self) -> list[Object]:
        pods = self.api.list_of("pods", labelSelector=f"{JOB_LABEL}={self.name}")
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    @property
    def live_pods(self) -> list[Object]:
        return [pod for pod in self.pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    @property
    def pods_started(self) -> str | None:
        """When a node first took one of its pods."""
        starts = [pod["status"].get("startTime") for pod in self.pods]
        return min(filter(None, (*starts, self._annotations.get(PODS_STARTED))), default=None)

    @property
    def has_ended(self) -> bool:
        # Kubernetes never fails a suspended Job, so a cancelled one gets no outcome.
        is_shelved = self.job and self.state == "cancelled" and self.job["spec"]["suspend"]
        return bool(self.job is None or self.outcome or is_shelved) and not self.live_pods

    def status(self, scheduling_timeout: int, most_seconds: float) -> JobStatus:
        """Return the job's status. `most_seconds` is how long its pods can have run."""
        nodes = sorted({pod["spec"].get("nodeName", "") for pod in self.pods} - {""})
        facts: Object = {"kubernetes_job": f"{self.api.namespace}/{self.name}"}
        facts |= {"machine": ",".join(nodes)} if nodes else {}
        if self.job is None:
            deleted = JobStatus("ended", "the Job was deleted", "lost", facts=facts)
            return deleted if self.has_ended else JobStatus("running", detail=deleted.reason)
        if self.has_ended:
            timed_out = any(
                p["status"].get("reason") == "DeadlineExceeded" for p in self._last_pods
            )
            ending, reason = self._ending(timed_out)
            facts |= self._bill(most_seconds)
            return JobStatus("ended", reason, ending, facts=facts, timed_out=timed_out)
        why, since = self._wait()
        if why is None:
            return JobStatus("running", detail=f"runs on {', '.join(nodes)}", facts=facts)
        if since is None:
            return JobStatus("queued", detail=why, facts=facts)
        limit = f"the 'scheduling_timeout' of {duration(scheduling_timeout)}"
        is_overdue = time.time() - since > scheduling_timeout
        overdue = f"its pod did not start within {limit}: {why}" if is_overdue else None
        return JobStatus(
            "queued", detail=f"waits, within {limit}: {why}", facts=facts, overdue=overdue
        )

    def log_page(self, read: dict[str, int]) -> tuple[list[str], dict[str, int]]:
        """Return lines from the store, since a pod's own log is deleted with it.

        `read` has the bytes that were read of each chunk.
        """
        stored = Stream.listed(self._store, self._paths.stream("log")).chunks
        grown = [path for path, size in stored if size > read.get(path, 0)][:_CHUNKS_IN_A_PAGE]
        chunks = {path: self._store.read(path) or b"" for path in grown} or self.unstored_log()
        new = b"".join(data[read.get(path, 0) :] for path, data in chunks.items())
        sizes = {path: max(len(data), read.get(path, 0)) for path, data in chunks.items()}
        return new.decode(errors="replace").split("\n")[:-1], read | sizes

    def unstored_log(self) -> dict[str, bytes]:
        """Return, as a last chunk, what a runner has printed that could not finish its log."""
        printed = [_end_of(pod).get("message", "") for pod in self.pods] if self.has_ended else []
        if not any(printed) or self._store.read(self._paths.result) is not None:
            return {}
        prefix = self._paths.stream("log")
        # The first line may be cut, so it is looked for as a part of the text.
        stored = "\n".join(Stream.listed(self._store, prefix).lines())
        lines = [line for text in printed for line in text.splitlines() if line not in stored]
        path = paths.numbered(prefix, 0, paths.written_by(999, 0))
        return {path: "".join(f"{line}\n" for line in lines).encode()} if lines else {}

    def _wait(self) -> tuple[str | None, float | None]:
        """Return why the job is not running, and since when, if that counts against its wait."""
        assert self.job
        spec, live = self.job["spec"], self.live_pods
        if spec["suspend"] and not live:
            queue = self.job["metadata"]["labels"].get(QUEUE_LABEL)
            return f"waits in the Kueue queue '{queue}'" if queue else "is suspended", None
        if pod := next((pod for pod in live if pod["status"]["phase"] == "Pending"), None):
            return self._why_pending(pod), _seconds(pod["metadata"]["creationTimestamp"])
        if len(live) + self.job["status"].get("succeeded", 0) < spec["completions"]:
            # A quota, a policy or a missing service account refuses a pod only in an event.
            newest_first = reversed(self._events(self.job))
            since_a_pod = takewhile(lambda e: e["reason"] != "SuccessfulCreate", newest_first)
            refusals = [event for event in since_a_pod if event["reason"] == "FailedCreate"]
            if refusals:
                return refusals[0]["message"], min(_seconds(e["firstTimestamp"]) for e in refusals)
        return None if self.pods else "has no pod yet", None

    def _why_pending(self, pod: Object) -> str:
        scheduling = _condition(pod, "PodScheduled", "False") or {}
        containers = pod["status"].get("initContainerStatuses", [])
        containers = [*containers, *pod["status"].get("containerStatuses", [])]
        waits = [scheduling, *(container["state"].get("waiting", {}) for container in containers)]
        # A volume that cannot be mounted shows only in an event.
        waits = [wait for wait in waits if wait.get("message")] or [
            event for event in reversed(self._events(pod)) if event["type"] == "Warning"
        ]
        if not waits:
            return "the pod is being scheduled, or pulls its image"
        return f"{waits[0].get('reason')}: {waits[0]['message'].rstrip('.')}"

    def _ending(self, timed_out: bool) -> tuple[Ending | None, str | None]:
        """Return how the job ended. Without an ending, its log decides."""
        if self.state == "cancelled":
            return "cancelled", "it was cancelled"
        if self.outcome and self.outcome["type"] == "Complete":
            return "completed", None
        if timed_out:
            return "failed", "Job timeout: Kubernetes ended it at its time limit"
        failed = [pod for pod in self._last_pods if pod["status"]["phase"] == "Failed"]
        for pod in failed:
            end, status = _end_of(pod), pod["status"]
            if end.get("reason") == "OOMKilled":
                return "failed", "it was OOMKilled, since it used more than the target's 'memory'"
            # A pod has a reason of its own if its node has evicted or rejected it.
            if cause := _condition(pod, "DisruptionTarget") or (status.get("reason") and status):
                return "lost", f"the pod was evicted ({cause['reason']}: {cause.get('message')})"
            if not pod["metadata"].get("deletionTimestamp") and not self._runner_started_at:
                last_line = end.get("message", "").strip().rpartition("\n")[2].rstrip(".")
                return "failed", f"the runner could not start: {last_line or end.get('reason')}"
        return (None, None) if failed else ("lost", "the pod was evicted or deleted")

    def _bill(self, most_seconds: float) -> Object:
        """Return the time from the first pod's start to the Job's end."""
        starts = [_seconds(self.pods_started)] if self.pods_started else []
        starts += [self._runner_started_at] if self._runner_started_at else []
        if not starts:
            return {"never_started": True}
        ended_at = _seconds(self.outcome["lastTransitionTime"]) if self.outcome else time.time()
        return {"billable_seconds": max(math.ceil(min(ended_at - min(starts), most_seconds)), 1)}

    def _events(self, about: Object) -> list[Object]:
        selector = f"involvedObject.uid={about['metadata']['uid']}"
        events = self.api.list_of("events", fieldSelector=selector)
        dated = (event for event in events if event.get("lastTimestamp"))
        return sorted(dated, key=lambda event: event["lastTimestamp"])

    @property
    def _last_pods(self) -> list[Object]:
        """The pods without those that were replaced."""
        return self.pods[-self.job["spec"]["completions"] :] if self.job else []

    @cached_property
    def _runner_started_at(self) -> float | None:
        """When a runner first ran. The store knows that of a deleted pod too."""
        started = peek_record(self._store, self._paths.started)
        progress = started and peek_record(self._store, self._paths.progress)
        # A new pod writes `started` again, and keeps the timeline.
        first = [started, *(progress or {}).get("timeline", [])[:1]]
        return min((float(each["at"]) for each in first if each), default=None)

    @cached_property
    def _store(self) -> Store:
        return open_store(self._annotations["tunelock/store"])

    @property
    def _paths(self) -> paths.Attempt:
        work, number = self._annotations["tunelock/work"], self._annotations["tunelock/attempt"]
        return paths.Attempt(work, int(number))

    @property
    def _annotations(self) -> dict[str, str]:
        return self.job["metadata"].get("annotations", {}) if self.job else {}


def _condition(item: Object, kind: str, status: str = "True") -> Object | None:
    conditions = item["status"].get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


def _end_of(pod: Object) -> Object:
    """Return the `reason` and the `message` with which the runner's container has ended."""
    containers = (c for c in pod["status"].get("containerStatuses", []) if c["name"] == CONTAINER)
    return next((container["state"].get("terminated", {}) for container in containers), {})


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
