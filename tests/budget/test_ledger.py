"""Reservations and shares, on a platform that does nothing but bill."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.budget.metered import metered_spec, move_on, run_id, work_of
from tunelock.budget.spending import spending, sweep_spending
from tunelock.errors import BusyError, InputError, OverBudgetError, StoppedError
from tunelock.pipeline.job_controller import JobEnded
from tunelock.pipeline.loading import load_context
from tunelock.reports.summary import summarize
from tunelock.runs import events
from tunelock.runs.cancel import stop_run
from tunelock.runs.options import Options
from tunelock.runs.run import Run
from tunelock.store import open_store, paths
from tunelock.store.folder import FolderStore

REFUSALS = (BusyError, OverBudgetError, JobEnded)


class Killed(BaseException):
    pass


@pytest.fixture
def command(tmp_path, meter):
    def make_context(budget, width=None, *, automatic=False, wait=False, **target):
        sweep = {"sweep": "grid", "sweep_width": width} if width else {}
        spec = metered_spec(tmp_path / "store", budget, **target)
        return load_context(spec, Options(automatic=automatic, wait=wait, **sweep))

    return make_context


def newest(meter):
    return list(meter.values())[-1]


def worst(meter):
    return sum(job.worst for job in meter.values())


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[] if n < 3 else pytest.mark.chaos) for n in range(40)]
)
def test_whatever_happens_no_more_can_be_billed_than_the_budget(seed, command, meter, monkeypatch):
    chance = random.Random(seed)
    budget, width = chance.uniform(4, 30), chance.choice([None, 1, 2, 3])
    target = {"hourly": chance.uniform(0.5, 4), "nodes": chance.choice([1, 2])}
    target |= {"limit": chance.choice([1800, 86_400]), "evaluated": chance.random() < 0.5}
    store, made_at, interruptions = command(budget).store, {}, []

    def act(number=None):
        number = chance.randrange(5 if width else 1) if number is None else number
        context = command(budget, width, automatic=chance.random() < 0.5, **target)
        born = made_at.setdefault(number, chance.random())
        with suppress(*REFUSALS, Killed):
            if move_on(work_of(context, number, made_at=born)):
                move_on(work_of(context, number, evaluation=chance.choice("ab"), made_at=born))

    def die():
        raise Killed

    def interrupted(write):
        """Around each record of money, a command may die, or another may do all its work."""

        def call(self, path, data):
            is_money = re.search("/reserved-|/claim.json", path)
            if is_money and interruptions and chance.random() < 0.4:
                interruptions.pop()()
            written = write(self, path, data)
            if is_money and interruptions and chance.random() < 0.4:
                interruptions.pop()()
            return written

        return call

    for name in ("write", "create"):
        monkeypatch.setattr(FolderStore, name, interrupted(getattr(FolderStore, name)))
    for _ in range(40):
        live, roll = [job for job in meter.values() if job.is_live], chance.random()
        if live and roll < 0.4:
            job, how = chance.choice(live), chance.choice(["succeeded", "lost", "lost", "limit"])
            seconds = None if how == "limit" else chance.randrange(job.limit // 3)
            job.end(how, seconds, saves=chance.random() < 0.8, tells=chance.random() < 0.9)
        elif width and roll < 0.47 and made_at:
            doomed = chance.choice(list(made_at))
            if not Run(store, run_id(doomed)).may_be_live():
                store.remove(paths.Run(run_id(doomed)).prefix)
                del made_at[doomed]
        elif roll < 0.5:
            budget += chance.uniform(0, 5)
        else:
            interruptions[:] = chance.choices([act, act, die], k=chance.randrange(3))
            act()
        assert worst(meter) <= budget + 1e-6
    assert meter


def test_commands_that_start_at_once_share_the_budget(command, meter):
    def start(number):
        with suppress(BusyError):
            work_of(command(12, 4), number).submit()

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(start, [*range(6), *range(6)]))
    assert len(meter) == 4
    assert worst(meter) == pytest.approx(12)


@pytest.mark.parametrize("then", ["is left", "is spent", "is claimed by another", "is not wanted"])
def test_a_command_that_waits_also_waits_for_held_money(command, meter, then):
    work_of(command(12, 1), 0).submit()
    holder, heard = newest(meter), []

    def hear(event):
        heard.append(event)
        if holder.is_live and isinstance(event, events.StepChanged):
            holder.end("succeeded", None if then == "is spent" else 600)
            if then == "is claimed by another":
                work_of(command(12, 1), 1).submit()
            if then == "is not wanted":
                stop_run(Run(command(12).store, run_id(1)), "cancel")

    waiting = work_of(command(12, 1, wait=True), 1)
    with events.listening(hear):
        if ending := {"is spent": OverBudgetError, "is not wanted": StoppedError}.get(then):
            with pytest.raises(ending):
                waiting.submit()
        else:
            assert waiting.submit().state == ("ran" if then == "is left" else "attached")
    assert any(f"once one of {run_id(0)} has ended. Waiting" in str(event) for event in heard)
    assert len(meter) == (1 if ending else 2)
    assert worst(meter) <= 12


def test_a_sweep_waits_for_held_money_and_goes_on_until_it_is_spent(command, meter):
    for number in range(2):
        work_of(command(12, 2), number).submit()
    assert [job.worst for job in meter.values()] == pytest.approx([6, 6])
    third = work_of(command(12, 2), 2)
    with pytest.raises(BusyError, match=r"jobs that have not ended hold \$12.00"):
        third.submit()
    assert third.attempts.count() == 0

    first, second = meter.values()
    first.end("succeeded", 1200)
    second.end("limit")
    assert summarize(Run(third.attempts.store, run_id(1)))["status"] == "paused"
    # Given neither the sweep nor a budget, and more often than `max_attempts` allows.
    with pytest.raises(OverBudgetError, match=r"The sweep's budget of \$12.00"):
        while True:
            move_on(work_of(command(None, automatic=True), 1))
            newest(meter).end("limit")
    assert newest(meter).job.attempt > 3
    assert 11.5 < worst(meter) <= 12

    move_on(work_of(command(20, 2), 2))
    assert newest(meter).worst == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_what_a_deleted_run_has_spent_stays_spent(command, meter, is_forgotten):
    context = command(12, 2)
    work_of(context).submit()
    newest(meter).end("succeeded", 3600)
    context.store.remove(paths.Run(run_id(0)).prefix)
    if is_forgotten:
        meter.clear()
    work_of(command(12, 1), made_at=2).submit()
    assert newest(meter).worst == pytest.approx(6 if is_forgotten else 9)
    cost = sweep_spending(context.store, "grid")
    assert (cost.spent, cost.unbilled) == ((6, 1) if is_forgotten else (3, 0))


def test_a_training_leaves_room_for_an_evaluation_on_another_target(command, meter, tmp_path):
    context = command(10, evaluated=True)
    work_of(context).submit()
    assert newest(meter).worst == pytest.approx(9)
    newest(meter).end("succeeded")

    other = load_context(metered_spec(tmp_path / "other", None, hourly=0.6))
    work_of(context, evaluation="a", on=other).submit()
    assert (newest(meter).job.store, newest(meter).worst) == (other.store.url, pytest.approx(1))
    newest(meter).end("limit")
    with pytest.raises(OverBudgetError, match="does not cover the evaluation"):
        move_on(work_of(context, evaluation="a", on=other))


def test_the_budget_that_a_refusal_names_is_the_least_that_will_do(command, meter):
    work_of(command(40, evaluated=True)).submit()
    newest(meter).end("limit")
    with pytest.raises(OverBudgetError, match=r"\$36.00 is spent; \$4.00 is kept") as refusal:
        move_on(work_of(command(40, evaluated=True)))
    least = float(re.search(r"--budget, of ([\d.]+)", str(refusal.value))[1])
    with pytest.raises(OverBudgetError):
        move_on(work_of(command(least - 0.02, evaluated=True)))
    move_on(work_of(command(least, evaluated=True)))
    assert len(meter) == 2


def test_earlier_attempts_count_and_one_without_a_bill_counts_in_full(command, meter):
    work_of(command(None, limit=3360)).submit()
    newest(meter).end("lost", 60, tells=False)
    work = work_of(command(5))
    work.submit()
    assert newest(meter).worst == pytest.approx(2)
    cost = spending([Run(work.attempts.store, run_id(0))])
    assert list(cost.lines()) == [
        "Cost: at most $3.00 of the budget of $5.00, and up to $2.00 more for what has not ended "
        "(no bill is known for 1 job)"
    ]


def test_a_job_that_saved_nothing_within_its_share_is_not_given_the_same_again(command, meter):
    work_of(command(40, 10)).submit()
    (first,) = meter.values()
    first.end("limit", saves=False)
    move_on(work_of(command(40, 10, automatic=True)))
    assert newest(meter).limit == 2 * first.limit


def test_without_a_price_there_is_no_budget_and_no_sum(command, meter, tmp_path):
    with pytest.raises(InputError, match="without the price of box"):
        work_of(command(5, hourly=None)).submit()
    assert not meter
    work_of(command(None, hourly=None)).submit()
    newest(meter).end("succeeded", 60)
    assert spending([Run(open_store(str(tmp_path / "store")), run_id(0))]).spent is None
