"""A command that does not wait returns at once, and says `submitted` only if there is a job."""

import pytest

import tunelock
from tests.budget.metered import Metered, run
from tunelock.errors import BusyError, StoppedError
from tunelock.runs.cancel import stop_runs
from tunelock.runs.options import Options
from tunelock.sweeps.member import Member
from tunelock.sweeps.sweep import Sweep


@pytest.fixture
def paid(project, meter):
    return project.script("print('trained')").set({"targets.local.backend": "metered"})


@pytest.fixture
def quota(meter, monkeypatch):
    """Give the platform room for one job. A command that keeps trying fails the test."""
    submit, refusals = Metered.submit, []

    def submit_if_there_is_room(backend, job, secrets):
        if any(other.is_live for other in meter.values()):
            refusals.append(job.name)
            assert len(refusals) < 10, "the command waits for room"
            raise BusyError("Other jobs hold the quota.")
        submit(backend, job, secrets)

    monkeypatch.setattr(Metered, "submit", submit_if_there_is_room)


def test_submit_raises_the_reason_why_there_is_no_job(paid, meter, quota):
    with pytest.raises(tunelock.RunFailed, match=r"budget of \$0.010 does not cover") as refused:
        tunelock.submit(paid.spec, budget=0.01)
    assert (refused.value.report.status, refused.value.exit_code, meter) == ("over_budget", 4, {})

    run(paid.spec, wait=False, overrides=["name=other", "train.seed=1"])
    with pytest.raises(tunelock.RunFailed, match="Other jobs hold the quota") as refused:
        tunelock.submit(paid.spec)
    assert (refused.value.report.status, refused.value.exit_code) == ("busy", 5)


def test_on_a_busy_platform_the_same_command_submits_the_same_attempt_later(paid, meter, quota):
    run(paid.spec, wait=False, overrides=["name=other", "train.seed=1"])
    busy = run(paid.spec, wait=False)
    assert (busy.status, busy.steps["submit"], len(meter)) == ("busy", "pending", 1)
    assert "Watch it" not in str(busy)

    next(iter(meter.values())).end("succeeded")
    later = run(paid.spec, wait=False)
    assert (later.status, later.run, later.attempts, len(meter)) == ("submitted", busy.run, 1, 2)


def test_a_run_whose_budget_is_held_by_others_is_not_submitted(paid, meter):
    first, second = (
        run(paid.spec, 3, wait=False, sweep="grid", alongside=True, overrides=[f"train.seed={n}"])
        for n in (1, 2)
    )
    assert (first.status, second.status, second.attempts, len(meter)) == ("submitted", "busy", 0, 1)
    assert first.run in second.error


def test_a_sweep_keeps_a_run_that_has_no_room_until_it_is_cancelled(paid, meter, quota):
    sweep = Sweep(str(paid.spec), [(f"train.seed={n}",) for n in range(2)], Options(), 2)
    sweep.prepare()
    moved = []

    def advance(member):
        Member.advance(member)
        moved.append(member)

    def attend():
        if len(moved) == 2:
            raise StoppedError

    with pytest.raises(StoppedError):
        sweep.run_to_completion(advance, attend)
    assert [each.status for each in sweep.report().runs] == ["submitted", "busy"]
    assert len(sweep.active_runs) == 2

    stop_runs(sweep.active_runs, "cancel")
    moved[1].advance()
    assert (moved[1].report.status, len(meter)) == ("cancelled", 1)
