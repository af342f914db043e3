"""`promote`, and the commands that show its aliases: `runs` and `report --markdown`."""

import json

import pytest

import tunelock
from tests.pipeline.evaluating.test_named_runs import TRAIN, first_run, train
from tunelock.cleanup.garbage import WHOLE_RUN, plan_cleanup
from tunelock.cli.commands.report import report
from tunelock.cli.commands.runs import runs
from tunelock.runs import events
from tunelock.runs.aliases import aliases_by_run
from tunelock.runs.catalog import find_run


@pytest.fixture
def live(project):
    """The reference to the live run, which each new one must beat."""
    reference = f"{project.name}@production"
    evaluate = {"metric": "right", "baseline": f"run:{reference}", "gate": {"min_gain": 0}}
    project.script(TRAIN, args={"skill": 10}).set({"evaluate": evaluate})
    return reference


def test_each_run_must_beat_the_promoted_one(project, live, capsys):
    refused = train(project, 10)
    assert (refused.exit_code, project.jobs()) == (2, [])
    assert f"No run is {live}" in refused.error
    old = first_run(project, 10)
    assert tunelock.promote(old.run, "production").gate is None
    best, good = train(project, 90), train(project, 50)
    assert best.evaluation.against == good.evaluation.against == old.run

    moved = tunelock.promote(good.run, "production")
    assert (moved.previous, moved.gate, find_run(live).id) == (old.run, "passed", good.run)
    assert not tunelock.promote(live, "production").changed
    assert train(project, 50, refresh=True).evaluation.against == old.run
    weak = train(project, 20)
    assert (weak.status, weak.evaluation.against) == ("gate_failed", good.run)
    with pytest.raises(tunelock.TunelockError, match="is not promoted") as failure:
        tunelock.promote(weak.run, "production")
    assert failure.value.exit_code == 3

    def listed(**filters):
        return [run["run"] for run in tunelock.list_runs(project.name, **filters)]

    tunelock.publish(best.run, project.folder.parent / "published")
    assert listed(sort="score") == [best.run, good.run, weak.run, old.run]
    assert listed(gate="passed", limit=1) == listed(promoted=True) == [good.run]
    assert (listed(published=True), listed(gate="none")) == ([best.run], [old.run])
    assert listed(status="gate_failed", metric="right") == [weak.run]
    with pytest.raises(tunelock.InputError, match="Did you mean 'running'"):
        listed(status="runing")
    runs(project.name, promoted=True)
    head, row = map(str.split, capsys.readouterr().out.splitlines())
    assert {"METRIC", "GATE", "ALIASES"} < set(head)
    assert {"right", "passed", "production"} < set(row)

    report(weak.run, markdown=True)
    text = capsys.readouterr().out
    assert text.startswith(f"### `{weak.run}`: gate failed\n\n**Gate: failed.**")
    assert "| main | right | 100 | 50.0% | **20.0%** |" in text
    assert f"Changed since `{good.run}`:\n\n- train.args.skill&#58; 50 -&#62; 20" in text
    assert str(project.home) not in text

    back = json.loads(project.call("promote", old.run, "production", "--json").out)
    assert [change["run"] for change in back["history"]] == [old.run, good.run, old.run]

    def deleted():
        garbage = plan_cleanup([], 0, False).garbage
        return {item.run for item in garbage if item.what == WHOLE_RUN}

    assert old.run not in deleted()
    with pytest.raises(tunelock.InputError, match="has the alias production"):
        plan_cleanup([find_run(live)], None, False)
    with pytest.raises(tunelock.InputError, match=f"is not {live}"):
        tunelock.promote(good.run, "production", remove=True)
    tunelock.promote(project.name, "production", remove=True)
    with pytest.raises(tunelock.InputError, match="No run is"):
        find_run(live)
    assert "alias" not in str(plan_cleanup([], 0, False).spared)


def test_promoting_a_run_that_beat_only_an_earlier_one_warns(project, live):
    old = first_run(project, 10)
    tunelock.promote(old.run, "production")
    best, good, heard = train(project, 90), train(project, 50), []
    with events.listening(heard.append):
        for each in (best, good, best):
            tunelock.promote(each.run, "production")
    (warning,) = heard
    assert f"against {old.run}, and never against {best.run}" in warning.text


def test_an_alias_moves_between_stores_and_is_a_model(project, live, tmp_path):
    project.set({"evaluate": None, "targets.other": {"store": str(tmp_path / "other")}})
    here, there = train(project, 10), train(project, 20, target="other")
    with pytest.raises(tunelock.InputError, match="cannot be an alias"):
        tunelock.promote(here.run, "../x")
    tunelock.promote(here.run, "production")
    assert len(tunelock.promote(there.run, "production").history) == 2
    assert here.run not in aliases_by_run(find_run(here.run).store)
    assert train(project, 30, {"name": "next", "model": f"run:{live}"}).metrics["base"] == 20
