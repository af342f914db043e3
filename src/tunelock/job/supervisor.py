"""Launches the program again and again, until it finishes, cannot finish, or is stopped."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from typing import Callable

from tunelock.job.artifacts.layout import Layout
from tunelock.job.artifacts.mirror import Mirror
from tunelock.job.artifacts.outputs import Outputs
from tunelock.job.artifacts.restore import Restorer, Resume
from tunelock.job.artifacts.unfinished import UnfinishedFiles
from tunelock.job.cluster import Cluster
from tunelock.job.description import Job
from tunelock.job.failures import JobFailed
from tunelock.job.journal import STARTED, Journal
from tunelock.job.program.child import Child
from tunelock.job.program.command import Program
from tunelock.job.program.exit_check import ExitCheck, LeftRunning
from tunelock.job.program.progress import Progress
from tunelock.job.restarts import FATAL_EVEN_AFTER_PROGRESS, RestartPolicy
from tunelock.job.retry import retry_transient
from tunelock.job.stopping import JobStopped, StopFlag

_PEER_FAILED = "the program failed on another node"
_PEER_SECONDS = 3
_WATCH_SECONDS = 0.5
_CAUSES_OF_A_TORN_CHECKPOINT = ("unknown", "missing_artifact", "bad_data", "user_code")


class Supervisor:
    """Runs the restart loop: restore a checkpoint, launch, watch, and decide about a restart."""

    def __init__(
        self,
        job: Job,
        program: Program,
        layout: Layout,
        outputs: Outputs,
        unfinished: UnfinishedFiles,
        restorer: Restorer,
        mirror: Mirror,
        cluster: Cluster,
        progress: Progress,
        journal: Journal,
        stop: StopFlag,
    ) -> None:
        self._job = job
        self._program = program
        self._layout = layout
        self._unfinished = unfinished
        self._restorer = restorer
        self._mirror = mirror
        self._cluster = cluster
        self._policy = RestartPolicy(job.recovery)
        self._may_fall_back = True
        self._exit_check = ExitCheck(program, outputs, layout, progress, journal)
        self._seen_checkpoints: set[tuple[str, ...]] = set()
        self._progress = progress
        self._journal = journal
        self._stop = stop

    def run(self) -> None:
        """Return once the program has really finished. Raise `JobFailed` or `JobStopped`."""
        while True:
            self._unfinished.clear_for_launch()
            resume = self._restorer.newest()
            self._stop.check()
            started, furthest = time.monotonic(), self._progress.furthest
            self._note_checkpoints()
            own_failure = self._launch(resume)
            failure = self._root_failure(own_failure)
            if failure is None:
                return
            self._journal.event(f"Failed: {failure.reason} ({failure.diagnosis.cause}).")
            progressed = self._note_checkpoints() or self._progress.furthest > furthest
            stop_reason: str | None = "a restart cannot help"
            if may_restart := not isinstance(own_failure, LeftRunning):
                seconds = time.monotonic() - started
                stop_reason = self._reason_to_stop(failure, seconds, progressed, resume)
            # The first node sees the steps, so it decides for all.
            if stop_reason := self._cluster.gather(stop_reason)[0]:
                self._journal.event(f"Giving up: {stop_reason}.")
                is_fatal = failure.diagnosis.cause in FATAL_EVEN_AFTER_PROGRESS
                if progressed and may_restart and not is_fatal and self._progress.launches > 1:
                    # The last restart got further, so a new attempt can too, whatever the cause.
                    failure.diagnosis = replace(failure.diagnosis, retry=True)
                raise failure
            if self._cluster.size > 1:
                self._mirror.flush(2 * self._progress.launches, self._retry_transient)
            self._stop.sleep(self._policy.pause)

    def _reason_to_stop(
        self, failure: JobFailed, seconds: float, progressed: bool, resume: Resume | None
    ) -> str | None:
        """Return the reason not to restart after a failure, or None to restart."""
        traceback = self._progress.traceback
        # Not the message, which may hold a time, a process id or a request id.
        symptom = failure.exit_code, traceback and traceback.location
        # A script that reports no steps may have trained for hours.
        may_have_begun = not self._progress.reports_steps and (
            seconds >= self._job.recovery["fast_failure_seconds"] or bool(self._layout.state())
        )
        stop_reason = self._policy.record_failure(
            failure.diagnosis, symptom, progressed=progressed, may_have_begun=may_have_begun
        )
        has_loaded = progressed or self._progress.has_stepped
        suspect = resume.artifact if resume and not has_loaded and self._cluster.is_leader else None
        may_fall_back = self._may_fall_back and self._policy.may_restart
        may_be_torn = failure.diagnosis.cause in _CAUSES_OF_A_TORN_CHECKPOINT
        if (
            stop_reason
            and suspect
            and may_fall_back
            and may_be_torn
            and self._restorer.has_other_than(suspect)
        ):
            # It may be torn, or have been damaged before its checksum was taken.
            self._journal.event(f"Set aside {suspect.path}: the program fails on it.")
            self._restorer.reject(suspect)
            self._may_fall_back = False
            return None
        return stop_reason

    def _root_failure(self, failure: JobFailed | None) -> JobFailed | None:
        """Return the failure that is the cause, among those of all nodes.

        One node's failure makes the others fail too, with a lost peer or a network error.
        """
        records = self._cluster.gather(failure and self._journal.masker.value(failure.to_json()))
        failures = [JobFailed.from_json(failure) for failure in records if failure]
        return min(
            failures,
            key=lambda f: (
                f.reason == _PEER_FAILED,
                f.diagnosis.retry,
                f.diagnosis.cause == "network",
            ),
            default=None,
        )

    def _retry_transient(self, call: Callable[[], None]) -> None:
        retry_transient(call, self._job.recovery["outage_seconds"], self._journal.event)

    def _note_checkpoints(self) -> bool:
        """Remember the finished checkpoints. Return whether any of them is new."""
        count = len(self._seen_checkpoints)
        for artifact in self._layout.checkpoints()[0]:
            # Saving `step-2` again is no progress. Saving `last.pt` again may be its only sign.
            by_name = self._progress.step is not None or re.search(r"\d", artifact.path)
            self._seen_checkpoints.add(
                artifact.place if by_name else (*artifact.place, artifact.version)
            )
        return len(self._seen_checkpoints) > count

    def _launch(self, resume: Resume | None) -> JobFailed | None:
        """Run the program once. Return how it failed, or None if it finished."""
        command, variables = self._program.prepare(resume)
        progress, workdir = self._progress, self._layout.roots["workdir"]
        checks_exit = self._cluster.is_leader and not self._job.is_recipe
        with progress.launch(resume.folder.name if resume else None):
            event = STARTED if progress.launches == 1 else "Restarted."
            self._journal.event(f"{event[:-1]} from {resume.folder.name}." if resume else event)
            child = Child(command, workdir, variables, self._journal, progress.read_lines)
            try:
                reason = self._watch(child)
                exited_0 = child.wait(0) == 0 and not self._stop.raised
                left_running = checks_exit and exited_0 and self._exit_check.left_running(child)
            finally:
                code = child.finish()
        progress.read_events()
        if failure_lines := self._layout.workspace.take_failure():
            self._journal.output(failure_lines)
        log = self._journal.take_tail()
        # A script that answers SIGTERM with exit 0 has not finished; a recipe says when it has.
        if not (code == 0 and progress.finished):
            self._stop.check()
        reason = self._divergence() or reason
        if reason:
            return JobFailed.from_reason(reason, log)
        if code:
            return JobFailed.from_exit("the program", log, code)
        if checks_exit:
            return self._exit_check.failure(log, left_running)
        if self._cluster.is_leader and progress.stopped_short():
            return JobFailed.from_reason(f"the program exited 0 at {progress.position}", log, 0)
        return None

    def _watch(self, child: Child) -> str | None:
        """Wait for the program's end, or return the reason to end it."""
        watch_due = 0.0
        while child.wait(0.1) is None:
            self._progress.read_events()
            if time.monotonic() >= watch_due:
                self._layout.watch(self._progress.step, lambda: child.wait(0) is None)
                watch_due = time.monotonic() + _WATCH_SECONDS
            try:
                self._cluster.check()
            except JobStopped:
                self._stop.set()
            if any(self._cluster.posted_ahead()):
                # The program may be about to print its own error.
                if child.wait(_PEER_SECONDS) is not None:
                    return None
                child.dump_stacks()
                return _PEER_FAILED
            if self._stop.raised:
                self._journal.event("Stopping: asked the program to save and exit.")
                grace = self._job.recovery["stop_seconds"]
                child.terminate(grace, whole_group=self._program.is_shell)
                return None
            if self._divergence():
                return self._divergence()
            limit = self._progress.hung_for()
            if limit and self._cluster.is_leader:
                self._journal.event("The program hangs. Its stacks follow in the log.")
                child.dump_stacks()
                return f"no new step for {limit:g} s (hang)"
        return None

    def _divergence(self) -> str | None:
        step = self._progress.diverged_at
        return None if step is None else f"the loss became NaN at step {step}"
