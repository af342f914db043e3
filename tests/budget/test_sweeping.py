"""A sweep's loop on a paid platform, without Prefect."""

import pytest

from tests.budget.metered import Metered
from tunelock.errors import StoppedError, TransientError
from tunelock.runs import events
from tunelock.runs.cancel import stop_runs
from tunelock.runs.options import Options
from tunelock.sweeps.member import Member
from tunelock.sweeps.sweep import Sweep


@pytest.fixture
def sweep(project, meter):
    project.script("print('trained')").set({"targets.local.backend": "metered"})
    made = Sweep(str(project.spec), [(f"train.seed={n}",) for n in range(3)], Options(), 3)
    made.prepare()
    return made


def start_all(sweep, meter):
    def attend():
        if len(meter) == 3:
            raise StoppedError

    with pytest.raises(StoppedError):
        sweep.run_to_completion(Member.advance, attend)


def test_the_account_is_checked_for_the_first_job_only(sweep, meter, monkeypatch):
    checked = []
    monkeypatch.setattr(Metered, "check_account", lambda _, job: checked.append(job) or [])
    start_all(sweep, meter)
    assert len(checked) == 1


def test_a_job_that_cannot_be_cancelled_spares_no_other(sweep, meter, monkeypatch):
    start_all(sweep, meter)
    first, cancel = next(iter(meter)), Metered.cancel

    def cancel_or_fail(backend, job_id):
        if job_id == first:
            raise TransientError("No answer.")
        cancel(backend, job_id)

    monkeypatch.setattr(Metered, "cancel", cancel_or_fail)
    with pytest.raises(TransientError):
        stop_runs(sweep.active_runs, "cancel")
    assert [job.is_live for job in meter.values()] == [True, False, False]


def test_a_warning_that_holds_for_all_runs_names_none(project):
    project.write("train.jsonl", [{"prompt": "Is it?", "completion": "yes"}] * 2)
    project.script("print('trained')").set({"data": "train.jsonl"})
    heard = []
    with events.listening(heard.append):
        Sweep(str(project.spec), [("train.seed=1",), ("train.seed=2",)], Options(), 1).prepare()
    (warning,) = [event.text for event in heard if "duplicate" in event.text]
    assert "train.seed" not in warning
