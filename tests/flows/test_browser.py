"""The Prefect UI in real Chromium, 1280 px wide. `SCREENSHOTS=folder` keeps pictures of it."""

import ast
import os
import re
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

import tunelock
from tests.flows.test_flow import EDGES, edges_of
from tests.support.browser import photograph
from tests.support.direct import run_directly
from tests.support.graded import graded
from tests.support.prefect_api import artifacts_of, ask, logs_of, task_runs
from tests.support.waiting import is_alive, until

IS_WHOLE = """root => {
    const all = document.createRange();
    all.selectNodeContents(root);
    const scrolls = [...root.querySelectorAll("pre")].some(e => e.scrollWidth > e.clientWidth);
    return !scrolls && all.getBoundingClientRect().right <= root.getBoundingClientRect().right + 1;
}"""


class Ui:
    """A user of the UI who has started `serve`, and logged in."""

    def __init__(self, page, project, serve):
        self.page, self.project = page, project
        self.command, served = serve()
        self.url = served["url"]
        page.goto(self.url)
        page.locator("input[type=password]").fill(Path(served["auth_file"]).read_text())
        page.keyboard.press("Enter")

    def submit(self, *overrides, name=None, resume_from=None, refresh=False):
        """Start a run from the deployment's form, and return its flow run."""
        page = self.page
        page.get_by_role("link", name="Deployments").first.click()
        row = page.get_by_role("row").filter(has_text="train")
        row.get_by_role("link", name=self.project.name).first.click()
        page.get_by_role("button", name=re.compile("^Run")).first.click()
        page.get_by_text("Custom run").click()
        form = page.get_by_role("tabpanel", name="Form")
        for field in ("refresh", "resume_from"):
            expect(form.get_by_text(field).first).to_be_visible()
        if name:
            page.get_by_role("textbox", name="Run Name").fill(name)
        if refresh:
            form.get_by_role("switch", name="refresh").click()
        if resume_from:
            form.get_by_role("textbox", name="resume_from").fill(resume_from)
        for number, override in enumerate(overrides):
            page.get_by_role("button", name="Add item").first.click()
            # The spec and the target come first.
            expect(form.get_by_role("textbox")).to_have_count(number + 4)
            if override:
                form.get_by_role("textbox").nth(number + 2).fill(override)
            # The form takes a value in by a timer, which a longer one in the same page must follow.
            page.evaluate("new Promise(done => setTimeout(done, 1500))")
        with page.expect_response(re.compile("create_flow_run")) as created:
            page.get_by_role("button", name="Submit").click()
        assert created.value.ok
        return created.value.json()

    def open(self, flow_run, tab):
        self.page.goto(f"{self.url}/v2/runs/flow-run/{flow_run['id']}")
        self.page.get_by_role("tab", name=tab).click()

    def cancel(self, flow_run):
        self.open(flow_run, "Details")
        self.page.get_by_role("main").get_by_role("button", name="Open menu").first.click()
        self.page.get_by_role("menuitem", name="Cancel").click()
        self.page.get_by_role("button", name="Cancel Flow Run").click()

    def retry(self, flow_run):
        self.open(flow_run, "Details")
        self.page.get_by_role("main").get_by_role("button", name="Open menu").first.click()
        self.page.get_by_role("menuitem", name="Retry").click()
        self.page.get_by_role("alertdialog").get_by_role("button", name="Retry").click()

    def shows_state(self, flow_run, name, message=""):
        """Wait for a state, and check that the page has it."""
        reached(flow_run, name, message)
        self.open(flow_run, "Details")
        expect(self.page.get_by_role("main").get_by_text(name, exact=True).first).to_be_visible()
        expect(self.page.get_by_role("tabpanel")).to_contain_text(message)

    def read_artifact(self, flow_run, what):
        """Open an artifact from its card, check that none of it is cut off, and return its text."""
        self.open(flow_run, "Artifacts")
        self.page.get_by_role("heading", name=f"{self.project.name}-{what}").click()
        shown = self.page.get_by_test_id("markdown-display")
        expect(shown.locator("p, td").first).to_be_visible()
        photograph(self.page, what)
        assert shown.evaluate(IS_WHOLE)
        return shown.inner_text()


def current(flow_run):
    return ask(f"flow_runs/{flow_run['id']}", method="GET")


def reached(flow_run, name, message=""):
    def has_state():
        state = current(flow_run)["state"]
        return state["name"] == name and message in (state["message"] or "")

    until(has_state, f"the state {name}")


def clean_log(flow_run, last):
    """Return the log once it ends with these words, and check that they are its one message."""
    until(lambda: last in "".join(logs_of(flow_run)[-1:]), "the log's end")
    logs = logs_of(flow_run)
    whole = "\n".join(logs)
    assert whole.count(last) == 1
    assert not re.search("Crash detected|unexpected exception|prefect/|Finished in state", whole)
    return logs


def states_of_tasks(flow_run, count):
    return {name: task["state_name"] for name, task in task_runs(flow_run, count).items()}


def test_a_run_is_started_watched_and_cancelled(project, serve, page):
    project.stepper("hold@3").set({"smoke": {"cron": "0 3 1 1 *", "timezone": "Asia/Tokyo"}})
    ui = Ui(page, project, serve)
    (nightly,) = ask(f"deployments/name/smoke/{project.name}", method="GET")["schedules"]
    assert (nightly["active"], nightly["schedule"]["timezone"]) == (True, "Asia/Tokyo")

    running = ui.submit("train.args.pause=0.2", "", name="second-try")
    held = project.held()
    until(lambda: "training" in artifacts_of(running), "the bar")
    ui.cancel(running)
    reached(running, "Cancelled", "has stopped")
    assert not is_alive(held["pid"])
    assert not is_alive(held["worker"])
    assert tunelock.Handle(project.name).status() == "cancelled"
    clean_log(running, "has stopped")
    assert states_of_tasks(running, 7)["wait for job"] == "Cancelled"
    bar = artifacts_of(running)["training"]["description"]
    assert re.match("Training: (last seen|stopped)(?!.*left)", bar)
    assert current(running)["name"] == "second-try"
    page.get_by_role("tab", name="Logs").click()
    expect(page.get_by_role("tabpanel").get_by_text("step 3/6").first).to_be_visible()
    photograph(page, "cancelled")


@pytest.mark.chaos
def test_a_real_model_has_a_summary_and_its_repeat_is_cached(project, serve, page, tiny_model):
    project.name = project.values["name"] = "support"
    project.sft(tiny_model)
    ui = Ui(page, project, serve)
    first = ui.submit()
    reached(first, "Completed")
    summary = re.sub("/\n(?!\n)", "/", ui.read_artifact(first, "summary"))
    printed = project.cli("run", "spec.yaml").out.strip()
    report = project.cli("run", "spec.yaml", "--json").json
    assert clean_log(first, "Load it with:")[-1] == printed
    for fact in ("(better)", "Gate: passed", "Cost: ", report["output_dir"], report["report_file"]):
        assert fact in summary
    stored = re.search(r"In the store: (\S+)", summary)[1]
    assert Path(stored, "adapter_config.json").is_file()
    loading = ast.parse(page.locator("pre code").inner_text())
    assert loading.body[-1].value.args[0].value == report["output_dir"]
    assert "passed" in ui.read_artifact(first, "verdict")
    assert ui.read_artifact(first, "loss") == ""
    expect(page.get_by_role("img", name="The loss by step")).to_have_js_property(
        "naturalWidth", 640
    )
    ui.open(first, "Task Runs")
    expect(page.get_by_text(report["run"]).first).to_be_visible()
    for name in EDGES:
        expect(page.get_by_role("link", name=name).first).to_be_visible()
    for work in ("training", "evaluation"):
        assert artifacts_of(first)[work]["data"] == 100
    ui.open(first, "Artifacts")
    expect(page.get_by_text("Better; gate passed")).to_be_visible()
    expect(page.get_by_text(re.compile("Evaluation: done at .* answers"))).to_be_visible()
    page.set_viewport_size({"width": 1280, "height": 1040})
    photograph(page, "run", seconds=8)

    repeat = ui.submit()
    ui.shows_state(repeat, "Cached")
    repeated = states_of_tasks(repeat, 9)
    assert repeated.pop("check target") == "Completed"
    assert set(repeated.values()) == {"Cached", "Skipped"}
    assert {"training", "evaluation"}.isdisjoint(artifacts_of(repeat))
    ui.open(repeat, "Task Runs")
    photograph(page, "cached")


@pytest.mark.chaos
def test_failures_end_cleanly_and_a_retry_clears_them(project, serve, page):
    project.stepper("oom@3").set({"evaluate": {"metric": "score", "gate": {"min_score": 0.5}}})
    ui = Ui(page, project, serve)
    misspelt = ui.submit("train.arg.steps=5")
    ui.shows_state(misspelt, "Failed", "field 'overrides'")
    assert "--set" not in clean_log(misspelt, "unknown key")[-1]
    assert current(misspelt)["name"] == project.name

    crashed = ui.submit("train.args.steps=5")
    ui.shows_state(crashed, "Failed", "in the field 'resume_from'")
    assert "--resume-from" not in clean_log(crashed, "Cause: gpu_oom")[-1]
    ui.open(crashed, "Logs")
    photograph(page, "failed")
    assert "CUDA out of memory" in ui.read_artifact(crashed, "diagnosis")
    ui.retry(crashed)
    reached(crashed, "Completed")
    shown = artifacts_of(crashed)
    assert ("diagnosis" in shown, shown["training"]["data"]) == (False, 100)
    ui.open(crashed, "Artifacts")
    expect(page.get_by_role("heading", name=f"{project.name}-training")).to_have_count(1)
    photograph(page, "retried")

    gated = ui.submit("train.args.steps=5", "evaluate.gate.min_score=0.9")
    ui.shows_state(gated, "Failed", "The gate did not pass")
    clean_log(gated, "Gate: failed")


@pytest.mark.chaos
def test_the_form_resumes_from_a_checkpoint_and_refreshes_a_pin(project, serve, page, hub):
    before = hub.commit("acme/model", {"config.json": "{}"})
    failed = run_directly(project.stepper("oom@3").set({"model": "acme/model"}).spec).run
    after = hub.commit("acme/model", {"config.json": '{"new": true}'})
    ui = Ui(page, project, serve)
    resumed = ui.submit("train.args.steps=4", resume_from=failed)
    reached(resumed, "Completed")
    refreshed = ui.submit("train.args.steps=4", refresh=True)
    reached(refreshed, "Completed")
    assert project.starts() == [0, 2, 0]
    for flow_run, commit in ((resumed, before), (refreshed, after)):
        assert commit in project.cli("show", current(flow_run)["name"], "--json").out


@pytest.mark.chaos
def test_a_job_outlives_serve_and_one_of_two_flow_runs(project, serve, page):
    graded(project)
    hold = project.control / "hold-30"
    hold.touch()
    ui = Ui(page, project, serve)
    first = ui.submit()
    until(lambda: project.notes("trained"), "the job")
    # Ctrl-C in a terminal reaches the flow runs' processes too.
    os.killpg(ui.command.pid, signal.SIGINT)
    project.finish(ui.command)
    ui.shows_state(first, "Detached", "goes on")
    clean_log(first, "goes on")
    photograph(page, "detached")

    serve()
    running = {"name": {"any_": [current(first)["name"]]}, "state": {"type": {"any_": ["RUNNING"]}}}
    (adopted,) = until(lambda: ask("flow_runs/filter", {"flow_runs": running}), "a new flow run")
    joined = ui.submit()
    for flow_run in (adopted, joined):
        assert states_of_tasks(flow_run, 6)["submit training"] == "Attached"
    ui.cancel(adopted)
    # The runner ends each cancel with a state of its own, which must not be the last.
    history = f"flow_run_states/?flow_run_id={adopted['id']}"
    until(lambda: "Cancelled" in {state["name"] for state in ask(history, method="GET")})
    ui.shows_state(adopted, "Detached", "another flow run waits for it")
    hold.unlink()
    ui.shows_state(joined, "Attached")
    assert states_of_tasks(joined, 9)["wait for job"] == "Attached"
    assert edges_of(task_runs(joined, 9)) == EDGES
    assert (project.notes("trained"), artifacts_of(joined)["evaluation"]["data"]) == ([30], 100)
