"""Nights and sweeps in the Prefect UI, in real Chromium. `SCREENSHOTS=folder` keeps pictures."""

import json
import platform
import re
from importlib import metadata

import pytest
from playwright.sync_api import expect

from tests.flows.test_browser import Ui
from tests.support.browser import photograph
from tests.support.graded import graded
from tests.support.prefect_api import artifacts_of, start, state_of
from tests.support.projects import STEPPER
from tests.support.waiting import until

pytestmark = pytest.mark.chaos

CUT_OFF = """table => {
    const right = table.getBoundingClientRect().right;
    for (let box = table; box; box = box.parentElement)
        if (right > box.getBoundingClientRect().right + 1)
            return box.outerHTML.slice(0, 200);
}"""


def open_artifact(ui, flow_run, key):
    """Open an artifact, of which there must be only one."""
    ui.open(flow_run, "Artifacts")
    ui.page.get_by_role("heading", name=key, exact=True).click()


def whole_table(page, heading, index=0):
    """The rows of a table, which must not be cut off."""
    table = page.get_by_role("table").filter(has_text=heading).nth(index)
    expect(table).to_be_visible()
    assert table.evaluate(CUT_OFF) is None
    return [row.locator("td").all_inner_texts() for row in table.locator("tr:has(td)").all()]


def store_nights_as_released(project):
    """Ten nights as version 0.1.0 stored them, with their runs deleted since."""
    folder = project.store / f"nights/{project.name}-smoke-local"
    folder.mkdir(parents=True)
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    installed["python"] = platform.python_version()
    for day, score in enumerate([0.72, 0.74, 0.73, 0.76, 0.55, None, 0.74, 0.75, 0.73, 0.76], 10):
        status = {None: "failed", 0.55: "gate_failed"}.get(score, "succeeded")
        record = {"format": 1, "run": f"{project.name}-smoke-local-{day:012}", "started_at": 1.0}
        record |= {"status": status, "score": score, "seconds": 2 + day % 3}
        record["versions"] = installed | {"trl": f"1.{17 + (day > 13) + (day > 15)}.0"}
        (folder / f"202501{day}-030000-ab12.json").write_text(json.dumps(record))


def test_a_failed_night_shows_its_history_and_its_retry_uses_the_mended_script(
    project, serve, page, webhook
):
    project.name = project.values["name"] = "tickets"
    project.stepper().set({"evaluate.metric": "score", "notify": webhook.url})
    project.set({"smoke.targets": ["local", "other"], "recovery.max_restarts": 0})
    project.set({"train.args.pause": 0.4})
    project.set({"targets.other": {"store": str(project.root / "other")}})
    fault = "import os; assert '-smoke-other-' not in os.getcwd()\n"
    project.write("train.py", fault + STEPPER.read_text())
    store_nights_as_released(project)
    ui = Ui(page, project, serve)
    night = start(f"smoke/{project.name}")
    until(lambda: state_of(night) == "FAILED", "the night")
    ui.open(night, "Artifacts")
    photograph(page, "night-failed")
    open_artifact(ui, night, f"{project.name}-nights")
    local, other = (whole_table(page, "Date (UTC)", index) for index in (0, 1))
    photograph(page, "nights")
    assert (len(local), local[0][1:3]) == (11, ["succeeded", "0.75"])
    assert local[6] == ["2025/01/14 03:00", "gate failed", "0.55", "4 s", "trl: 1.17.0 -> 1.18.0"]
    assert [row[1] for row in other] == ["failed"]
    chart = page.get_by_role("img", name="The recent nights on local")
    expect(chart).to_have_js_property("naturalWidth", 580)
    assert "base64" not in page.get_by_role("main").inner_text()

    project.write("train.py", STEPPER.read_text())
    ui.retry(night)
    until(lambda: state_of(night) == "COMPLETED", "the retry")
    ui.open(night, "Artifacts")
    photograph(page, "night-retried")
    open_artifact(ui, night, f"{project.name}-nights")
    assert [row[1] for row in whole_table(page, "Date (UTC)", 1)] == ["succeeded"]
    assert project.starts() == [0, 0]
    assert [title.split(" ", 1)[1] for title, _ in webhook.messages] == ["failed", "passes again"]

    (report,) = project.home.glob(f"reports/{project.name}-smoke-local-*.html")
    project.spec.write_text("name: [")
    broken = start(f"smoke/{project.name}")
    until(lambda: state_of(broken) == "FAILED", "the night with a typo")
    ui.open(broken, "Logs")
    expect(page.get_by_text(re.compile(rf"^{project.name}-\d{{8}}")).first).to_be_visible()
    photograph(page, "night-typo")
    open_artifact(ui, broken, f"{project.name}-nights")
    for index in (0, 1):
        tonight = whole_table(page, "Date (UTC)", index)[0]
        assert (tonight[1], "not valid YAML" in " ".join(tonight[-1].split())) == ("invalid", True)
    photograph(page, "nights-typo")
    assert [title for title, _ in webhook.messages[2:]] == [
        f"The smoke test of {project.name} failed"
    ]

    page.goto(report.as_uri())
    assert len(whole_table(page, "Date (UTC)")) == 11
    assert [row[1] for row in whole_table(page, "Date (UTC)", 1)] == ["succeeded"]
    expect(page.get_by_role("img", name="The recent nights")).to_have_count(2)
    photograph(page, "nights-report")


def test_a_sweep_names_its_tasks_by_setting_and_its_comparison_fits(project, serve, page):
    graded(project).set({"name": f"{project.name}-support-tickets"})
    name = project.values["name"]
    (project.control / "fail-3").touch()
    (project.control / "hold-39").touch()
    ui = Ui(page, project, serve)
    axes = ["train.args.skill=3,20,39", "train.args.weight_decay_of_the_head=0.0001,0.01"]
    sweep = start(f"sweep/{name}", axes=axes, parallel=2)
    until(lambda: project.notes("trained").count(39) == 2, "the last two runs")
    until(lambda: "4/6" in str(artifacts_of(sweep)), "the progress")
    ui.open(sweep, "Artifacts")
    expect(page.get_by_text("4/6 ended, 2 failed, 2 under way")).to_be_visible()
    photograph(page, "sweep-progress")
    (project.control / "hold-39").unlink()
    until(lambda: state_of(sweep) == "FAILED", "the sweep")

    ui.open(sweep, "Task Runs")
    setting = "train.args.skill=39 train.args.weight_decay_of_the_head=0.01"
    expect(page.get_by_role("link", name=setting).first).to_be_visible()
    photograph(page, "sweep-tasks")
    ui.open(sweep, "Artifacts")
    expect(page.get_by_role("heading", name=f"{name}-progress")).to_have_count(1)
    open_artifact(ui, sweep, f"{name}-comparison")
    rows = whole_table(page, "95% interval")
    photograph(page, "sweep-comparison")
    assert [row[2] for row in rows] == ["97.5%", "97.5%", "50.0%", "50.0%", "", ""]
    assert rows[2][-1] == "<0.001"


def test_a_sweep_with_a_wrong_flag_stops_and_says_why(project, serve, page):
    project.script("import argparse; argparse.ArgumentParser().parse_args()")
    ui = Ui(page, project, serve)
    values = ",".join(map(str, range(1, 21)))
    sweep = start(f"sweep/{project.name}", axes=[f"train.args.rate={values}"])
    until(lambda: state_of(sweep) == "FAILED", "the sweep")
    ui.open(sweep, "Logs")
    expect(page.get_by_text("did not start 17 of 20 runs").last).to_be_visible()
    photograph(page, "sweep-stopped")
    open_artifact(ui, sweep, f"{project.name}-comparison")
    expect(page.get_by_test_id("markdown-display")).to_contain_text("arguments: --rate 20")
    photograph(page, "sweep-stopped-comparison")
    assert len(project.jobs()) == 3
