"""Runs on one base model need the same baseline answers, and only one of them pays."""

import time

import pytest

from tests.budget.metered import Metered, run
from tests.support.graded import graded
from tunelock.errors import BusyError
from tunelock.job.leases import Leases
from tunelock.runs.attempts import Attempts
from tunelock.store import open_store
from tunelock.store.trees import put_tree


class Runs:
    """Three trained runs, each of which lacks only the baseline's answers."""

    def __init__(self, project, meter):
        self.project, self.meter = project, meter
        self.is_full = False

    def advance(self, skill):
        flags = {"overrides": [f"train.args.skill={skill}"], "alongside": True, "wait": False}
        return run(self.project.spec, **flags)

    def finish(self, job, skill):
        file = self.project.control / "skill"
        file.write_text(str(skill))
        put_tree(open_store(job.job.store), job.job.paths.output, {"skill": file})
        job.end("succeeded", metrics={"right": [item < skill for item in range(40)]})

    def live(self):
        return [job for job in self.meter.values() if job.is_live]


@pytest.fixture
def runs(project, meter, monkeypatch):
    graded(project).set({"targets.local.backend": "metered"})
    made, submit = Runs(project, meter), Metered.submit
    refusals = []
    for skill in (20, 30, 35):
        for _ in ("training", "the candidate's answers"):
            assert made.advance(skill).status == "submitted"
            made.finish(*made.live(), skill)

    def submit_if_there_is_room(backend, job, secrets):
        if made.is_full:
            refusals.append(job.name)
            assert len(refusals) < 10, "the command waits for room"
            raise BusyError("Other jobs hold the quota.")
        submit(backend, job, secrets)

    monkeypatch.setattr(Metered, "submit", submit_if_there_is_room)
    return made


def let_leases_expire(monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 200)


def assert_one_job_serves_all(runs):
    for skill in (20, 30, 35):
        runs.advance(skill)
    assert len(runs.live()) == 1
    runs.finish(*runs.live(), 2)
    verdicts = [runs.advance(skill).evaluation for skill in (20, 30, 35)]
    assert [(v.baseline, v.candidate) for v in verdicts] == [(0.05, n / 40) for n in (20, 30, 35)]
    assert not runs.live()


def test_of_two_runs_that_see_the_holder_end_only_one_takes_over(runs, monkeypatch):
    runs.advance(20)
    assert runs.advance(30).status == "busy"
    (holder,) = runs.live()
    holder.end("lost")
    latest, overtaking = Attempts.latest, [35]

    def overtaken(attempts):
        found = latest(attempts)
        if attempts.work == holder.job.work and overtaking:
            assert runs.advance(overtaking.pop()).status == "submitted"
        return found

    monkeypatch.setattr(Attempts, "latest", overtaken)
    runs.advance(30)
    assert not overtaking
    assert_one_job_serves_all(runs)


def test_a_lease_that_an_identical_command_takes_first_is_ours_too(runs, monkeypatch):
    replace, overtaking = Leases.replace, [20]

    def overtaken(leases, number, lease):
        if overtaking:
            assert runs.advance(overtaking.pop()).status == "submitted"
        return replace(leases, number, lease)

    monkeypatch.setattr(Leases, "replace", overtaken)
    assert (runs.advance(20).status, overtaking) == ("submitted", [])
    assert_one_job_serves_all(runs)


def test_a_holder_that_is_overtaken_before_its_claim_submits_nothing(runs, monkeypatch):
    place, overtaking = Metered.place, [30]

    def slow(backend):
        if overtaking:
            let_leases_expire(monkeypatch)
            assert runs.advance(overtaking.pop()).status == "submitted"
        return place(backend)

    monkeypatch.setattr(Metered, "place", slow)
    assert runs.advance(20).status == "busy"
    assert_one_job_serves_all(runs)


def test_a_holder_keeps_its_turn_while_it_tries_and_loses_it_when_it_leaves(runs, monkeypatch):
    runs.project.set({"recovery.max_attempts": 1})
    runs.is_full = True
    assert runs.advance(20).status == "busy"
    let_leases_expire(monkeypatch)
    assert "no room" in runs.advance(20).error
    runs.is_full = False
    assert "Another run's job" in runs.advance(30).error

    let_leases_expire(monkeypatch)
    assert runs.advance(30).status == "submitted"
    runs.live()[0].end("lost")
    assert runs.advance(20).status == "submitted"
    assert_one_job_serves_all(runs)
