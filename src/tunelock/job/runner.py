"""Runs one job on one node, from its start to its result."""

from __future__ import annotations

import platform
import shutil
import time
import traceback
from collections import ChainMap
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Callable

from tunelock import __version__
from tunelock.errors import TunelockError
from tunelock.job import clients, processes
from tunelock.job.artifacts.checkpoints import Artifact
from tunelock.job.artifacts.layout import Layout
from tunelock.job.artifacts.mirror import HubBackup, Mirror
from tunelock.job.artifacts.outputs import Outputs, is_log_or_settings
from tunelock.job.artifacts.restore import Restorer
from tunelock.job.artifacts.tokens import TokenCache
from tunelock.job.artifacts.unfinished import UnfinishedFiles
from tunelock.job.artifacts.written import format_names
from tunelock.job.background import Background
from tunelock.job.cluster import LAST_STAGE, Cluster
from tunelock.job.description import HEARTBEAT_SECONDS, Job
from tunelock.job.failures import JobFailed
from tunelock.job.fetch import DamagedInput, fetch
from tunelock.job.journal import FINISHED, Journal
from tunelock.job.machine import Machine, load_secrets
from tunelock.job.masking import Masker
from tunelock.job.program.command import Program, job_variables
from tunelock.job.program.environment import Environment
from tunelock.job.program.progress import Progress
from tunelock.job.retry import Result, retry_transient
from tunelock.job.stopping import JobStopped, StopFlag
from tunelock.job.supervisor import Supervisor
from tunelock.job.workspace import Workspace
from tunelock.store import Store, paths
from tunelock.store.folder import FolderStore
from tunelock.store.records import Record, encode_record, write_record
from tunelock.store.streams import StreamWriter
from tunelock.store.trees import Manifest, put_files, put_tree, write_manifest

_LOG_SECONDS = 10
_STOP_POLL_SECONDS = 5
_MIRROR_POLL_SECONDS = 0.5


class Runner:
    """Prepares the workspace, supervises the program, and stores its files and the result."""

    def __init__(
        self,
        store: Store,
        job: Job,
        workspace: Workspace,
        machine: Machine,
        stop: StopFlag,
        start_number: int,
        earlier: Record,
        log: StreamWriter,
    ) -> None:
        """`start_number` counts the platform's starts of this job. `earlier` is the last state."""
        workspace.create()
        self._store = store
        self._job = job
        self._workspace = workspace
        self._machine = machine
        self._stop = stop
        self._start_number = start_number
        self._cluster = cluster = Cluster(machine, job.name)
        writer, scratch = paths.written_by(start_number, machine.rank), workspace.scratch
        self._journal = Journal(store, job, writer, log)
        self._journal.timeline += earlier.get("timeline", [])
        self._journal.warnings += earlier.get("warnings", [])
        self._progress = Progress(job, workspace.events, self._journal)
        self._layout = Layout(job, workspace)
        self._mirror = Mirror(store, job, self._layout, cluster, writer, scratch, self._on_mirrored)
        self._unfinished = UnfinishedFiles(job, self._layout, self._journal, self._fetch)
        self._outputs = Outputs(job, self._layout, self._journal)
        self._is_all_stored = False
        self._backup: HubBackup | None = None
        self._background = Background(self._journal, stop, job.recovery["outage_seconds"])
        # Progress goes on during the final upload: a cancelled job is billed by its heartbeat.
        self._reporting = Background(self._journal, stop, job.recovery["outage_seconds"])
        self._log_due = self._heartbeat_due = 0.0
        self._published: dict[str, Any] = {}
        self._result: dict[str, Any] = {"started_at": time.time(), "versions": {}, "metrics": {}}

    def run(self) -> int:
        """Run the job, write its result whatever happens, and return the exit code."""
        status = "failed"
        try:
            self._start()
            with Environment(self._job, self._workspace, self._journal, self._stop) as environment:
                self._train(environment)
            self._upload_result()
            status = "succeeded"
        except JobStopped as stopped:
            if refusal := self._background.refusal or self._reporting.refusal:
                self._journal.event(f"Failed: {refusal.reason}.")
                self._note_failure(refusal)
            else:
                self._journal.event(f"Stopped. {stopped}".strip())
                # Pods start at different times, so another may reach the limit before the leader.
                self._cluster.post("at limit", self._stop.at_limit)
                if any(self._cluster.posts("at limit").values()):
                    self._stop.at_limit = True
                self._cluster.announce_exit(None)
                status = "stopped"
        except Exception as error:
            self._note_failure(error)
        is_uploaded = status == "succeeded" or self._upload_after_failure()
        self._write_result(status)
        if status == "succeeded" and self._is_all_stored and not self._job.follow_up:
            self._workspace.remove()
        elif is_uploaded and self._machine.is_sagemaker:
            self._workspace.empty_platform_outputs()
        elif self._machine.is_sagemaker:
            self._workspace.leave_unfinished_to_platform()
        return 0 if status == "succeeded" else 1

    def _start(self) -> None:
        """Record the start, load the secrets, and begin to publish progress and logs."""
        job, store = self._job, self._store
        self._cluster.join(self._stop)
        if self._start_number > 1:
            self._journal.event("The platform has started the job again.")
        elif job.is_follow_up:
            self._journal.event("The training's job generates the answers.")
        if self._cluster.is_leader:
            started = {"at": time.time(), "host": platform.node(), "life": self._start_number}
            self._retry_transient(lambda: write_record(store, job.paths.started, started))
            if self._start_number > 1:
                self._retry_transient(lambda: store.remove(job.paths.result))
        # Checked after `started` is written: a canceller that missed this job is seen by it.
        self._retry_transient(self._poll_stop_record)
        self._stop.check()
        self._retry_transient(load_secrets)
        self._journal.masker = Masker(job.secrets)
        stop_seconds = min(store.progress_seconds, _STOP_POLL_SECONDS)
        self._background.every(stop_seconds, self._poll_stop_record)
        self._reporting.every(store.progress_seconds, self._publish_progress)
        if job.backup or any("hub" in reference for reference in job.references):
            clients.provide("huggingface_hub", self._workspace.home)
        if job.backup:
            backup = HubBackup(job.backup, job.run)
            self._retry_transient(backup.open)
            self._backup = backup

    def _train(self, environment: Environment) -> None:
        job, workspace, journal = self._job, self._workspace, self._journal
        layout, mirror, cluster = self._layout, self._mirror, self._cluster
        places = self._fetch()
        self._unfinished.clear_for_launch()
        with layout.written.during_setup():
            environment.variables.update(job_variables(job, workspace, places, self._machine))
            environment.install_requirements()
            environment.run_setup()
        self._result["versions"] = {**environment.versions(), "tunelock": __version__}
        # Before a job's very first start there are no snapshots, and the Hub rations listings.
        if (job.attempt, self._start_number) != (1, 1):
            self._retry_transient(mirror.load)
        restorer = Restorer(self._store, job, workspace, layout, mirror, cluster, journal)
        restorer.restore_folder()
        self._background.every(_MIRROR_POLL_SECONDS, mirror.sync)
        if self._backup:
            self._background.every(_MIRROR_POLL_SECONDS, self._back_up_exports, is_vital=False)
        if job.is_recipe:
            # The reward `judge` keeps its replies and its spending in the store.
            environment.variables["TUNELOCK_STORE"] = self._store.url
        self._cache_tokens()
        program = Program(job, workspace, environment, places, cluster)
        Supervisor(
            job,
            program,
            layout,
            self._outputs,
            self._unfinished,
            restorer,
            mirror,
            cluster,
            self._progress,
            journal,
            self._stop,
        ).run()

    def _cache_tokens(self) -> None:
        """Download a recipe's tokenised rows if the store has them, and upload new ones."""
        if self._job.is_recipe and self._job.is_training:
            cache = TokenCache(self._store, self._job, self._workspace.tokens)
            cache.restore()
            if self._cluster.is_leader:
                self._background.every(_MIRROR_POLL_SECONDS, cache.upload, is_vital=False)

    def _fetch(self) -> dict[str, str]:
        written = self._layout.written
        return self._retry_transient(
            lambda: fetch(self._store, self._job, self._workspace, written)
        )

    def _upload_result(self) -> None:
        """Upload the result's files, and then the manifest that proves them complete."""
        self._stop_background_work()
        store, output = self._store, self._job.paths.output
        delivery = self._outputs.collect(self._cluster)
        files = delivery.files
        self._result["metrics"] = self._outputs.metrics()
        try:
            self._mirror.flush(LAST_STAGE - 2, self._retry_transient)
            share = self._retry_transient(lambda: put_files(store, output, files))
            if self._backup:
                model = {n: file for n, file in files.items() if n not in delivery.unpublished}
                self._retry_transient(partial(self._backup.push, model))
            self._store_unfinished(self._unfinished.after_success())
            shares, unpublished = zip(*self._cluster.gather([share.files, delivery.unpublished]))
            about = {"unpublished": sorted(chain(*unpublished))} if any(unpublished) else {}
            manifest = Manifest(dict(ChainMap(*shares)), about)
            if self._cluster.is_leader:
                self._retry_transient(lambda: write_manifest(store, output, manifest))
        except (TunelockError, OSError) as error:
            raise JobFailed.from_reason(f"the final upload failed: {error}") from error
        self._is_all_stored = delivery.is_complete
        self._journal.event(FINISHED)

    def _upload_after_failure(self) -> bool:
        """Store a failed job's last checkpoints and unfinished files. Return whether it worked."""
        self._stop_background_work()
        if not self._progress.launches:
            self._cluster.post("stage", LAST_STAGE + 1)
            return True
        try:
            self._mirror.flush(LAST_STAGE, self._retry_transient)
            self._retry_transient(self._back_up_exports)
        except (TunelockError, OSError) as error:
            self._journal.warn(f"The last checkpoint is only in {self._workspace.root}: {error}")
            return False
        try:
            self._store_unfinished(self._unfinished.after_failure())
        except (TunelockError, OSError) as error:
            self._journal.warn(f"The program's files are only in {self._workspace.root}: {error}")
            return False
        return True

    def _store_unfinished(self, files: dict[str, Path]) -> None:
        if not files:
            return
        prefix = f"{self._job.paths.unfinished}/{self._start_number}-{self._machine.rank}"
        self._retry_transient(lambda: put_tree(self._store, prefix, files))
        shutil.rmtree(self._workspace.unfinished, ignore_errors=True)
        names = {name.partition("/")[2] for name in files}
        saves = {name for name in names if not is_log_or_settings(name)}
        kept = (
            f"{format_names(saves or names)}: written by a launch that did not finish, and kept in "
            f"{self._store.url}/{paths.payload(prefix)}."
        )
        if saves:
            self._journal.warn(
                f"{kept} To resume from such a file, write it to {{checkpoint_dir}}, or name it "
                "in 'train.checkpoints'."
            )
        else:
            self._journal.event(kept)

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, DamagedInput):
            self._result["damaged"] = error.prefix
        if not isinstance(error, JobFailed):
            if not isinstance(error, (TunelockError, OSError)):
                self._journal.output(traceback.format_exc().splitlines())
            error = JobFailed.from_error(error)
            self._journal.event(f"Failed: {error.reason}.")
        failure = JobFailed.from_json(self._journal.masker.value(error.to_json()))
        self._result.update(failure.to_json())
        if self._job.data and self._job.is_training:
            self._result["diagnosis"] = asdict(failure.diagnosis.with_data_advice())
        elif self._job.generates:
            self._result["diagnosis"] = asdict(failure.diagnosis.with_evaluation_advice())
        self._cluster.announce_exit(failure)
        self._machine.write_failure_file("\n".join([failure.reason, *failure.diagnosis.evidence]))

    def _write_result(self, status: str) -> None:
        self._reporting.end()
        with suppress(TunelockError, OSError):
            self._retry_transient(self._journal.close)
        if not self._cluster.is_leader:
            return
        result = {**self._state(), **self._result, "status": status, "ended_at": time.time()}
        masked = self._journal.masker.value(result)
        self._retry_transient(lambda: write_record(self._store, self._job.paths.result, masked))

    def _state(self) -> dict[str, Any]:
        return {**self._progress.summary(), **self._journal.state()}

    def _publish_progress(self) -> None:
        """Write the progress and, less often on a fast store, the log, together in one batch."""
        now, state = time.monotonic(), self._journal.masker.value(self._state())
        news = {}
        if self._cluster.is_leader and (state != self._published or now >= self._heartbeat_due):
            news[self._job.paths.progress] = encode_record({**state, "alive_at": time.time()})
        if now >= self._log_due:
            self._journal.flush(news)
            self._log_due = now + _LOG_SECONDS
        elif news:
            self._store.write_many(news)
        if news:
            self._published, self._heartbeat_due = state, now + HEARTBEAT_SECONDS

    def _poll_stop_record(self) -> None:
        # With its home deleted, the job could train on but never record a result.
        if not self._workspace.scratch.exists():
            self._stop.set()
        if self._store.read(self._job.paths.stop) is not None:
            self._stop.set()

    def _back_up_exports(self) -> None:
        for artifact in self._layout.exports() if self._backup else []:
            if self._backup and self._mirror.snapshot_of(artifact):
                self._backup.push(artifact.files)

    def _on_mirrored(self, artifact: Artifact) -> None:
        """Warn if a checkpoint's only copy is on this machine's disk."""
        self._progress.note_activity()
        if artifact.kind != "checkpoint" or self._background.ending.is_set() or self._backup:
            return
        if self._machine.is_in_cluster:
            return
        store, progress = self._store, self._progress
        is_training = progress.step is None or progress.step != progress.total
        disk = self._workspace.root.stat().st_dev
        if is_training and isinstance(store, FolderStore) and store.root.stat().st_dev == disk:
            self._journal.warn(
                "Checkpoints are kept only on this machine's disk. To survive its loss, give the "
                "target a 'store' on S3 or another disk, or set 'backup'."
            )

    def _stop_background_work(self) -> None:
        processes.end_workers(self._job.name)
        self._background.end()

    def _retry_transient(self, call: Callable[[], Result]) -> Result:
        return retry_transient(call, self._job.recovery["outage_seconds"], self._journal.event)
