"""One budget covers all stages of a spec."""

import pytest

import tunelock
from tests.budget.metered import metered_spec, run
from tests.support.chains import chained
from tunelock.store import open_store
from tunelock.store.trees import put_tree


def succeed(billed, seconds, project):
    weights = project.write("../weights", billed.job.name)
    put_tree(open_store(billed.job.store), billed.job.paths.output, {"skill": weights})
    billed.end("succeeded", seconds)


@pytest.mark.parametrize("store", ["store", "another store"])
def test_a_stage_gets_what_the_stages_before_have_left(project, meter, store):
    second = {"backend": "metered", "store": str(project.root / store)}
    targets = {"targets.local.backend": "metered", "targets.second": second}
    spec = chained(project).set({**targets, "stages.second.target": "second"}).spec
    assert tunelock.plan(spec, budget=9).cost.most == 9

    run(spec, 9, wait=False)
    (first,) = meter.values()
    succeed(first, 2 * 3600, project)
    # The budget holds for the next stage, although this command does not give it.
    report = run(spec, wait=False)
    _, last = meter.values()
    assert (first.worst, last.worst) == (6, 3)
    assert (report.cost.spent, report.cost.reserved, report.cost.budget) == (6, 3, 9)

    last.end("limit")
    assert (run(spec, wait=False).status, run(report.run, wait=False).status) == (
        "over_budget",
    ) * 2
    run(spec, 12, wait=False)
    assert sum(job.worst for job in meter.values()) == 12


def test_a_renamed_spec_keeps_the_budget_that_its_training_has_drawn_on(project, meter):
    spec = metered_spec(project.store, 9, evaluated=True)
    run(spec, wait=False)
    (training,) = meter.values()
    succeed(training, 2 * 3600, project)
    del spec["budget"]
    report = run({**spec, "name": "renamed"}, wait=False)
    _, evaluation = meter.values()
    assert (training.worst, evaluation.worst, report.cost.budget) == (6, 3, 9)
