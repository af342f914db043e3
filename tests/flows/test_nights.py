"""The smoke flow, and who is told of what."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html import unescape
from pathlib import Path

import pytest

import tunelock
from tests.support.direct import run_directly
from tests.support.prefect_api import artifacts_of, flow_runs, set_state
from tests.support.projects import STEPPER
from tests.support.waiting import is_alive
from tunelock.api import run_flow
from tunelock.pipeline.advance import advance
from tunelock.pipeline.loading import load_context
from tunelock.pipeline.smoke import SmokeRun, remember_spec
from tunelock.pipeline.smoke_spec import KnownSpec
from tunelock.reports.notifications import notify
from tunelock.reports.smoke_history import History, SmokeResult, table_rows
from tunelock.runs.options import Options
from tunelock.store import open_store

DAY = 86_400
DEPLOYMENTS = Path(__file__).parents[2] / "deployments"


@pytest.fixture
def night(project):
    from tunelock.flows.nightly import smoke_target

    def night(name, target="local"):
        with tunelock.server():
            return smoke_target(str(project.spec), target, name, return_state=True)

    return night


def runs_of(project):
    return sorted(folder.name for folder in project.store.glob("runs/*"))


def test_each_night_trains_and_a_failure_says_what_changed(project, night, webhook):
    project.stepper("none@0", "none@0", "oom@1")
    project.set({"smoke.keep": 1, "evaluate.metric": "score", "notify": webhook.url})
    assert [night(name).name for name in ("1", "1", "2")] == ["Completed", "Cached", "Completed"]
    assert (project.starts(), len(runs_of(project)), webhook.messages) == ([0, 0], 1, [])

    project.write("helper.py", "")
    assert night("3").name == "Failed"
    ((title, text),) = webhook.messages
    assert title.endswith(" failed")
    assert "Cause: gpu_oom" in text
    assert "passed:\n  source: helper.py added\n" in text.replace("\r", "")
    assert len(runs_of(project)) == 2

    report = night("4").result()
    assert report.remarks[0] == "Score 0.75; the last pass had 0.75, and all 0.75 to 0.75."
    assert [title for title, _ in webhook.messages[1:]] == [f"{report.run} passes again"]
    assert runs_of(project) == [report.run]
    assert [(row[1], row[2], row[5]) for row in table_of(Path(report.report_file).read_text())] == [
        ("succeeded", "0.75", ""),
        ("failed", "", "source: helper.py added"),
        ("succeeded", "0.75", ""),
        ("succeeded", "0.75", ""),
    ]

    # The address is in no record of the last good spec, but the last run has kept its own spec.
    remember_spec(load_context(project.spec))
    project.spec.unlink()
    assert night("5").name == "Failed"
    assert ["Cannot read" in text for _, text in webhook.messages[2:]] == [True]


def table_of(html):
    """The rows of the table of nights, in a report or an artifact."""
    table = html.partition("Date (UTC)")[2].partition("</table>")[0]
    rows = (re.findall(r"(?s)<td>(.*?)</td>", row) for row in table.split("<tr>")[1:])
    return [[unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in rows]


def test_a_retry_uses_mended_files_notifies_no_failure_again_and_counts_no_idle_time(
    project, night, webhook
):
    project.stepper("oom@1", "oom@1").set({"notify": webhook.url})
    assert [night("1").name, night("1").name] == ["Failed", "Failed"]
    (failed,) = runs_of(project)
    assert [title for title, _ in webhook.messages] == [f"{failed} failed"]

    project.write("train.py", f"{STEPPER.read_text()}\n(output / 'mended').touch()")
    report = night("1").result()
    assert Path(report.output_dir, "mended").exists()
    assert [title for title, _ in webhook.messages[1:]] == [f"{report.run} passes again"]

    # Had the failed run's first attempt been a day earlier, its jobs would have taken no longer.
    history = History(open_store(str(project.store)), f"{project.name}-smoke-local")
    seconds = history.completed(SmokeResult(night="1", run=failed), []).seconds
    for file in (project.store / "runs" / failed / "attempts/1").rglob("*.json"):
        file.write_text(
            re.sub(r'(at": )(\d+)', lambda m: f"{m[1]}{int(m[2]) - DAY}", file.read_text())
        )
    assert history.completed(SmokeResult(night="1", run=failed), []).seconds == pytest.approx(
        seconds, abs=0.001
    )
    assert history.find("1").runs == [failed, report.run]


def test_a_night_with_a_broken_spec_notifies_once_and_joins_the_nights_of_the_last_release(
    project, webhook, monkeypatch
):
    from tunelock.flows import smoke

    monkeypatch.setenv("HOOK", webhook.url)
    project.stepper().set({"notify": "HOOK", "smoke.targets": ["local", "other"]})
    project.set({"targets.other": {"store": str(project.root / "other")}})
    remember_spec(load_context(project.spec))
    released = {"format": 1, "run": "pruned-0123456789ab", "started_at": 1.0, "status": "succeeded"}
    for day, torch in ((1, "2.1"), (2, "2.2")):
        file = project.store / f"nights/{project.name}-smoke-local/2025010{day}-030000-ab12.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            json.dumps(released | {"score": 0.5, "seconds": 60, "versions": {"torch": torch}})
        )
    project.spec.write_text("name: [")

    with tunelock.server():
        state = smoke(str(project.spec), return_state=True)
    assert (state.name, state.message[:13]) == ("Failed", "local, other:")
    ((title, text),) = webhook.messages
    assert title == f"The smoke test of {project.name} failed"
    assert "this is not valid YAML" in text
    artifacts = artifacts_of(flow_runs(project)[0])
    assert re.findall('alt="The recent nights on (.*?)"', artifacts["nights"]["data"]) == [
        "local",
        "other",
    ]
    tonight, *earlier = table_of(artifacts["nights"]["data"])
    assert (tonight[1], "not valid YAML" in tonight[-1]) == ("invalid", True)
    assert earlier == [
        ["2025/01/02 03:00", "succeeded", "0.5", "60 s", "torch: 2.1 -> 2.2"],
        ["2025/01/01 03:00", "succeeded", "0.5", "60 s", ""],
    ]
    stored = [file for root in (project.root, project.home) for file in root.rglob("*.json")]
    assert not [file for file in stored if webhook.url in file.read_text()]


@pytest.mark.parametrize(
    ("changes", "target", "cause"),
    [
        ({"trian": {}}, "local", "Did you mean 'train'?"),
        ({}, "locl", "'locl' is not under 'targets'"),
        ({"smoke.overrides": ["train.entri=a"]}, "local", "Did you mean 'entry'?"),
        ({"train.entry": "gone.py"}, "local", "gone.py"),
    ],
)
def test_a_night_that_fails_before_its_run_notifies_once(
    project, night, webhook, changes, target, cause
):
    project.stepper().set({"notify": webhook.url, **changes})
    assert [night("1", target).name, night("1", target).name] == ["Failed", "Failed"]
    assert [cause in text for _, text in webhook.messages] == [True]


@pytest.mark.parametrize(
    ("today", "told"),
    [
        ("name: a\ntrain: {entry: [\nnotify:\n  to: TODAY\n", ["TODAY"]),
        ("name: a\nnotify: {to: TODAY, on: [failur]}\n", ["TODAY"]),
        ("name: a\nnotfy: TODAY\n", ["BEFORE"]),
        ("name: a\nnotify: slack://T0/B0/abcdef\n", ["BEFORE"]),
        (None, ["BEFORE"]),
    ],
)
def test_notify_comes_from_what_can_be_read_or_else_the_last_good_spec(project, today, told):
    project.stepper().set({"notify": ["BEFORE", "mailtos://me:${PASSWORD}@example.com"]})
    remember_spec(load_context(project.folder))
    project.spec.write_text(today) if today else project.spec.unlink()
    assert KnownSpec(str(project.spec)).notify().to == told
    assert not [file for file in project.home.glob("nights/*") if "example.com" in file.read_text()]


def test_a_night_that_had_no_store_recovers_under_its_own_name(project, night, webhook):
    # Both the nights and the spec's own runs go to the home's store.
    project.stepper().set({"notify": webhook.url, "targets.local": {}, "train.entri": "a"})
    assert night("1").name == "Failed"
    del project.values["train"]["entri"]
    assert run_and_notify(project.set({})).status == "succeeded"
    assert [title for title, _ in webhook.messages] == [f"The smoke test of {project.name} failed"]

    project.set({"targets.local.store": str(project.store)})
    report = night("2").result()
    assert [title for title, _ in webhook.messages[1:]] == [f"{report.run} passes again"]

    # A retry finds the spec broken, which is no news about a target that has passed.
    project.spec.write_text("name: [")
    assert (night("2").name, len(webhook.messages)) == ("Cached", 2)


def run_and_notify(project):
    report = run_directly(project.spec)
    notify(load_context(project.spec), report, "a flow run")
    return report


def test_a_cancelled_night_stops_its_job_and_starts_no_further_target(project, webhook):
    from tunelock.flows import smoke

    project.stepper("none@0", "hold@1").set({"notify": webhook.url})
    names = ["first", "second", "third"]
    project.set({f"targets.{name}": {"store": str(project.root / name)} for name in names})

    def cancel():
        held = project.held()
        set_state(flow_runs(project)[0], "CANCELLING")
        return held

    with ThreadPoolExecutor() as pool, tunelock.server():
        cancelling = pool.submit(cancel)
        state = smoke(str(project.spec), names, return_state=True)
    assert (state.name, "was cancelled" in state.message) == ("Cancelled", True)
    states = [run["state_name"] for run in flow_runs(project)]
    assert states == ["Cancelled", "Completed", "Cancelled"]
    assert not is_alive(cancelling.result()["pid"])
    assert (project.starts(), webhook.messages) == ([0, 0], [])

    # The report of a target that ended earlier has the later ones too.
    (page,) = project.home.glob(f"reports/{project.name}-smoke-first-*.html")
    for html in (page.read_text(), artifacts_of(flow_runs(project)[0])["nights"]["data"]):
        assert re.findall("<h3>(first|second|third)</h3>", html) == names[:2]
        tables = html.split("<h3>second</h3>")
        assert [[row[1] for row in table_of(part)] for part in tables] == [
            ["succeeded"],
            ["cancelled"],
        ]


def test_a_paid_night_costs_what_its_jobs_were_billed_also_before_a_retry(project, meter):
    project.script("print('trained')").set({"targets.local.backend": "metered"})
    for seed, seconds in ((1, 600), (2, 1200)):
        tonight = SmokeRun(str(project.set({"train.seed": seed}).spec), "local", "1")
        tonight.open()
        context = _without_waiting(tonight.context)
        tonight.begin(advance(context).run)
        list(meter.values())[-1].end("limit", seconds)
        tonight.review(advance(replace(context, options=replace(context.options, automatic=True))))
    (row,) = table_rows(tonight.history().recent("1"))
    # Half an hour at $3.
    assert (row.status, row.cost) == ("failed", "$1.50")


def test_a_night_is_capped_and_never_overlaps_the_one_before(project, night):
    project.stepper("hold@1", "hold@1").set({"smoke.minutes": 60})
    abandoned = SmokeRun(str(project.spec), "local", "1")
    abandoned.open()
    abandoned.begin(run_flow(_without_waiting(abandoned.context)).run)
    first = project.held()
    project.set({"smoke.minutes": 0.001})
    state = night("2")
    assert state.name == "Failed"
    assert re.search("ran out of time|timeout", state.message)
    assert not is_alive(first["pid"])
    assert len(project.jobs()) == 2


def test_a_night_whose_store_cannot_be_reached_is_told_once(project, night, webhook):
    project.stepper().set({"notify": webhook.url, "targets.local.store": "s3://nowhere/store"})
    assert [night("1").name, night("1").name] == ["Failed", "Failed"]
    assert ["Cannot reach s3://nowhere" in text for _, text in webhook.messages] == [True]


def _without_waiting(request):
    return load_context(request.reference, Options(overrides=request.options.overrides, wait=False))


def test_the_shipped_smokes_are_capped_and_only_the_free_one_is_on():
    local, cloud = (
        load_context(DEPLOYMENTS / f"smoke-{name}.yaml").spec for name in ("local", "gsm8k")
    )
    assert (local.smoke.enabled, cloud.smoke.enabled) == (True, False)
    tonight = SmokeRun(str(DEPLOYMENTS / "smoke-local.yaml"), "local", "1").context
    assert (tonight.spec.train.args["max_steps"], tonight.options.refresh) == (16, True)


def test_each_outcome_is_told_once_and_a_refusal_fails_nothing(project, webhook, monkeypatch):
    monkeypatch.setenv("HOOK", webhook.url)
    project.stepper().set({"notify": {"to": "HOOK", "on": ["gate", "success"]}})
    strict = {"evaluate": {"metric": "score", "gate": {"min_score": 0.9}}}
    run = [project.run(overrides=strict), project.run(overrides=strict)][0].run
    webhook.status = 500
    report = project.run()
    assert (report.status, project.run().status) == ("succeeded", "succeeded")
    titles = [title for title, _ in webhook.messages]
    assert titles == [f"{run} did not pass its gate", f"{run} succeeded"]
    assert "below min_score" in webhook.messages[0][1]


@pytest.mark.parametrize(
    "url",
    [
        "slack://T0/B0/abcdef",
        "https://hooks.slack.com/services/T0/B0/abcdef",
        "mailto://a:abcdef@b",
        "slack://T0/B0/abcdef0123456789abcdef/${CHANNEL}",
        "https://chat.example.com/hooks/abcdef0123456789abcdef",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(project, url):
    with pytest.raises(tunelock.InputError, match=r"^(?!.*abcdef).*a token or a password"):
        project.stepper().set({"notify": url}).run()
