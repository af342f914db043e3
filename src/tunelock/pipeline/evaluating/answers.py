"""The cache of generated answers. Each set is generated once, however many runs need it."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tunelock.errors import BusyError, DamagedError, ElsewhereError, TunelockError
from tunelock.hashing import digest_value
from tunelock.job.artifacts.snapshots import list_snapshots
from tunelock.job.description import Job
from tunelock.job.follow_up import peers
from tunelock.job.leases import LEASE_SECONDS, Lease, Leases
from tunelock.pipeline.evaluating import generation
from tunelock.pipeline.evaluating.generation import GenerationRequest
from tunelock.pipeline.evaluating.target import EvalTarget
from tunelock.runs import events
from tunelock.runs.attempts import Attempt, Attempts
from tunelock.runs.context import Context
from tunelock.runs.follow_up import FollowUp
from tunelock.runs.references import fetch_staged
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.store import Store, open_store, paths
from tunelock.store.records import Record, peek_record, write_record
from tunelock.store.s3 import using_profile
from tunelock.store.trees import get_files, keep_tree, require_manifest

_ANSWERS = "answers.jsonl"
_TAKEN_OVER = "another run has taken over the making of its answers"
_POLL_SECONDS = 2
_NO_JOB = "The other answers are cached, and these are worth no job of their own."


class _LeaseLostError(Exception):
    """Another run took over some answers while this one waited to submit their job."""


class AnswerCache:
    """Reads answers from the store, and runs a job on `target` for those that are missing."""

    def __init__(self, context: Context, target: EvalTarget, run: str) -> None:
        self._context = context
        self._store = context.store
        self._target = target
        self._run = run

    def obtain(
        self,
        requests: Sequence[GenerationRequest],
        job_for: Callable[[list[GenerationRequest]], Job],
    ) -> dict[str, list[Record]] | None:
        """Return each request's answers by its key.

        One job generates all that are neither cached nor being generated for another run.
        Return None if that job is running, and the caller does not wait. Optional requests
        never start a job. If they are left out, their one record has `skipped`.
        """
        distinct = generation.distinct(requests)
        # Keyed by them all, so that a later command finds this job whatever is cached by then.
        work = paths.Run(self._run).evaluation(digest_value(sorted(s.key for s in distinct))[:16])
        found = {each.key: self._read(each) for each in distinct}
        if cached := dict.fromkeys(_describe(each) for each in distinct if found[each.key]):
            events.note(f"The answers of {' and '.join(cached)} are cached.")
        noted = None
        while missing := [each for each in distinct if not found[each.key]]:
            free = [each for each in missing if not self._collect_from_follow_up(each)]
            leased = [each for each in free if self._take_lease(each, work)]
            # The last holder may have stored them since they were found missing.
            own = [each for each in leased if not self._read(each)]
            needs_job = not all(each.is_optional for each in own)
            if needs_job:
                with suppress(_LeaseLostError):
                    if not self._generate(own, work, job_for):
                        return None
            found |= {each.key: self._read(each) for each in missing}
            for each in [] if needs_job else own:
                self._release_lease(each, work)
                found[each.key] = [{"skipped": _NO_JOB}]
            if not own and not any(found[each.key] for each in missing):
                reason = f"Another run's job is making the answers of {_describe(missing[0])}."
                if not self._context.options.wait:
                    raise BusyError(reason)
                if reason != noted:
                    events.note(noted := reason)
                time.sleep(max(self._target.context.backend.poll_seconds, _POLL_SECONDS))
        return found

    def _read(self, request: GenerationRequest) -> list[Record]:
        """Return a request's cached answers, or [] if there are none."""
        if records := self._stored(request.key):
            return records
        if request.key_in_0_1 and (old := self._stored(request.key_in_0_1)):
            # Imported late, so that a run with nothing to do does not load Jinja.
            from tunelock.pipeline.evaluating.old_answers import upgraded

            return upgraded(self._store, request, old)
        return []

    def _stored(self, key: str) -> list[Record]:
        record = peek_record(self._store, paths.step_result("generate", key))
        if record is None:
            return []
        with suppress(DamagedError), scratch_folder() as folder:
            fetch_staged(self._store, record["tree"], folder)
            with (folder / _ANSWERS).open("rb") as file:
                return [json.loads(line) for line in file]
        return []

    def _follow_ups(self, request: GenerationRequest) -> Iterator[tuple[FollowUp, str]]:
        """Yield the follow-ups that have taken on a request, each with its name for the answers."""
        if request.key_inputs is None:
            return
        own = FollowUp.of(Run(self._store, self._run).training)
        listed = peers(self._store, request.key_inputs)
        # A follow-up is not listed under the model that it has trained, which had no digest yet.
        if trained_by := paths.Attempt.of_output(request.model.get("tree", "")):
            listed.append(trained_by)
        others = (FollowUp.of(Attempts(self._store, at.work), at.number) for at in listed)
        for follow_up in filter(None, chain([own], others)):
            if name := follow_up.names().get(request.key):
                yield follow_up, name

    def _collect_from_follow_up(self, request: GenerationRequest) -> bool:
        """Cache the answers if a training's job has them. Return whether one has, or makes them."""
        is_underway = False
        for follow_up, name in self._follow_ups(request):
            with suppress(ElsewhereError, DamagedError):
                attempt = follow_up.inspect(1)
                if attempt.state == "succeeded":
                    self._keep(self._store, attempt, name, request.key)
                    return True
                is_underway |= attempt.is_live
        return is_underway

    def _with_answers_so_far(self, request: GenerationRequest, folder: Path) -> GenerationRequest:
        """Return the request with the journal of a follow-up that has not finished it, if any."""
        for follow_up, name in self._follow_ups(request):
            for saved in reversed(list_snapshots(self._store, follow_up.work, "state")):
                if saved.place[1] == f"{name}.jsonl":
                    with suppress(DamagedError):
                        saved.fetch(self._store, folder)
                        file = (folder / saved.place[1]).rename(folder / f"{request.key}.jsonl")
                        return replace(request, so_far=file)
        return request

    def _new_lease(
        self, request: GenerationRequest, work: str, attempt: int | None = None
    ) -> Lease:
        store = self._target.context.store
        return Lease(store.url, store.profile, work, request.name, time.time(), attempt)

    def _take_lease(self, request: GenerationRequest, work: str) -> bool:
        """Return whether `work` got the lease. If another job has made the answers, cache them."""
        leases, mine = Leases(self._store, request.key), self._new_lease(request, work)
        number, held = leases.current()
        if held is None:
            # Whoever was quicker may be an identical command, whose job must have these too.
            return leases.replace(number, mine) or self._take_lease(request, work)
        if held.has_same_holder(mine):
            return True
        is_free, attempt = held.has_expired, None
        with suppress(ElsewhereError, DamagedError):
            with using_profile(held.profile):
                holder = Attempts(open_store(held.url), held.work)
            attempt = holder.latest()
            if attempt and attempt.is_live:
                return False
            if attempt and attempt.has_ended and attempt.number == held.attempt:
                is_free = True
            if attempt and attempt.state == "succeeded":
                self._keep(holder.store, attempt, held.name, request.key)
                return False
        if not (is_free and leases.replace(number, mine)):
            return False
        if attempt and attempt.state == "claimed":
            # If their store is read-only to us, they withdraw it when they next try to submit it.
            with suppress(TunelockError):
                holder.withdraw(attempt.number, _TAKEN_OVER)
        return True

    def _renew_lease(self, request: GenerationRequest, attempt: Attempt) -> bool:
        """Return whether this attempt holds the lease, with time enough to be submitted."""
        leases = Leases(self._store, request.key)
        mine = self._new_lease(request, attempt.job.work, attempt.number)
        while True:
            number, held = leases.current()
            if held and not held.has_same_holder(mine):
                return False
            if held and held.attempt == attempt.number and held.age < LEASE_SECONDS / 2:
                return True
            leases.replace(number, replace(mine, at=time.time()))

    def _release_lease(self, request: GenerationRequest, work: str) -> None:
        """Expire a lease that led to no job, as for lack of budget, so that nobody waits for it."""
        leases, mine = Leases(self._store, request.key), self._new_lease(request, work)
        number, held = leases.current()
        if held and held.has_same_holder(mine) and held.attempt is None:
            leases.replace(number, replace(held, at=0))

    def _generate(
        self,
        requests: list[GenerationRequest],
        prefix: str,
        job_for: Callable[[list[GenerationRequest]], Job],
    ) -> bool:
        """Run the job, and return whether it has finished. With `--no-wait` it may not have."""

        def require_leases(attempt: Attempt) -> None:
            # A wait for budget or for room on the platform can outlast a lease.
            if not all(self._renew_lease(each, attempt) for each in requests):
                controller.attempts.withdraw(attempt.number, _TAKEN_OVER)
                raise _LeaseLostError

        def collect(attempt: Attempt) -> None:
            # A job lacks the answers that another run had leased when it was claimed. Cache those
            # that it has, so that the next job makes only the rest. Optional ones go first, since
            # no later command would fetch them alone.
            errors = []
            for each in sorted(requests, key=lambda each: not each.is_optional):
                try:
                    self._keep(controller.attempts.store, attempt, each.name, each.key)
                except DamagedError as error:
                    errors.append(error)
            if len(errors) == len(requests):
                raise errors[0]

        try:
            with scratch_folder() as folder:
                job = job_for([self._with_answers_so_far(each, folder) for each in requests])
            controller = self._target.controller(replace(job, run=self._run, work=prefix))
            controller.before_launch = require_leases
            last, attempt = controller.run_to_completion(controller.submit(), collect=collect)
            if last.busy:
                raise BusyError(last.busy)
            return attempt is not None
        except TunelockError:
            with suppress(TunelockError):
                for each in requests:
                    self._release_lease(each, prefix)
            raise

    def _keep(self, store: Store, attempt: Attempt, name: str, key: str) -> None:
        with scratch_folder() as folder:
            tree = keep_tree(self._store, {_ANSWERS: _fetch(store, attempt, name, folder)})
        write_record(self._store, paths.step_result("generate", key), {"tree": tree})


def _describe(request: GenerationRequest) -> str:
    """Return whose answers a request is for, given a name such as `SUITE-sample.baseline`."""
    suite, _, role = request.name.rpartition("-")
    model = "the baseline" if role.rpartition(".")[2] in ("baseline", "base") else "this model"
    return f"{model} on {suite}" if suite else model


def _fetch(store: Store, attempt: Attempt, name: str, folder: Path) -> Path:
    """Download one set of a job's answers. The one answer of `evaluate.entry` is its metrics."""
    file = folder / f"{name}.jsonl"
    if not attempt.job.is_recipe:
        file.write_text(json.dumps({"metrics": attempt.result.metrics}))
        return file
    manifest = require_manifest(store, attempt.job.paths.output)
    if file.name not in manifest.files:
        raise DamagedError(f"The job has not made the {name}'s answers.")
    get_files(store, attempt.job.paths.output, manifest.only([file.name]), folder)
    return file
