"""Reads from the store all that the HTML report shows of a run."""

from typing import Any

from markupsafe import Markup

from tunelock.budget.spending import spending
from tunelock.errors import DamagedError
from tunelock.evaluation.verdict import Verdict
from tunelock.reports.charts import Plot
from tunelock.reports.curves import read_curves
from tunelock.reports.html.suites import ShownSuite
from tunelock.reports.smoke_chart import draw_nights
from tunelock.reports.smoke_history import HEADINGS, nights_by_target, table_rows
from tunelock.reports.stages import stage_reports
from tunelock.reports.summary import detail
from tunelock.runs import formatting
from tunelock.runs.references import read_listing
from tunelock.runs.run import Run
from tunelock.runs.stages import other_stages, stored_stages
from tunelock.runs.verdicts import applied_gates, has_current_verdict, suite_digests
from tunelock.secret_detection import mask_settings
from tunelock.spec.data import recorded_parts
from tunelock.store.records import Record
from tunelock.store.trees import read_manifest
from tunelock.words import flattened


def content(run: Run) -> dict[str, Any]:
    """Return the variables of the template `report.html`."""
    saved, summary = mask_settings(run.invocation().to_json()), detail(run)
    spec, staged = saved["spec"], saved["staged"]
    verdict = Verdict.model_validate(summary["evaluation"]) if summary["evaluation"] else None
    links, gates = stored_stages(run), applied_gates(run)
    cost = spending([run, *other_stages(run, links)], spec.get("budget"))
    timelines = {
        "Attempt": summary["timeline"],
        "Evaluation attempt": summary["evaluation_timeline"],
    }
    ends = [attempts[-1] for attempts in timelines.values() if attempts]
    has_failed = summary["status"] not in ("succeeded", "gate_failed")
    last = summary["timeline"][-1] if summary["timeline"] else {}
    return {
        "run": summary,
        "trains": run.trains,
        "spec": spec,
        "verdict": verdict,
        "is_stale": bool(verdict) and not has_current_verdict(run),
        "suites": [
            ShownSuite(run.store, suite, gates.get(suite.suite, {}))
            for suite in (verdict.all_suites if verdict else [])
        ],
        "failure": next((end for end in ends if has_failed and end["diagnosis"]), None),
        "error": mask_settings(run.report().get("error"))
        if summary["status"] != "gate_failed"
        else None,
        "plots": [Plot(curve) for curve in read_curves(run.training)],
        "metrics": flattened(summary["metrics"]),
        "seconds": _training_seconds(summary["timeline"]),
        "profile": staged.get("rows", {}).get("profile"),
        "trained_rows": summary["rows_trained_on"],
        "untrained_note": formatting.UNTRAINED_ROWS_NOTE,
        "cost": list(cost.lines()) if cost else [],
        "pins": _pins(run, saved),
        "settings": flattened(summary["inputs"].get("train", {})),
        "evaluate_settings": flattened(spec.get("evaluate") or {}),
        "requirements": summary["inputs"].get("requirements"),
        "versions": ends[0]["versions"] if ends else {},
        "source": read_listing(run.store, staged.get("source", {}).get("tree")),
        "outputs": _outputs(run, last),
        "timelines": timelines,
        "stages": stage_reports(run, links),
        "nights": _nights(run, spec.get("target", "local")),
    }


def _nights(run: Run, target: str) -> list[Record]:
    """Return a smoke run's history on each target."""
    return [
        {
            "target": name,
            # After a retry with other inputs, they are about the run that has replaced this one.
            "remarks": [] if run.id in results[-1].replaced_runs else results[-1].remarks,
            "chart": Markup(draw_nights(results)),
            "headings": HEADINGS,
            "rows": table_rows(results),
        }
        for name, results in nights_by_target(run, target).items()
    ]


def _training_seconds(timeline: list[Record]) -> float:
    ended = (attempt for attempt in timeline if attempt["ended_at"] and attempt["events"])
    return float(sum(attempt["ended_at"] - attempt["events"][0]["at"] for attempt in ended))


def _outputs(run: Run, last: Record) -> Record:
    if last.get("state") != "succeeded":
        return {}
    try:
        manifest = read_manifest(run.store, run.training.paths(last["attempt"]).output)
    except DamagedError:
        return {}
    return manifest.files if manifest else {}


def _pins(run: Run, saved: Record) -> list[tuple[str, str, str]]:
    """Return each input's kind, what the spec calls it, and what that is pinned to."""
    spec, staged, inputs = saved["spec"], saved["staged"], run.record["inputs"]
    pins = []
    model = staged.get("model", {}).get("reference", {})
    for kind, reference in (("model", model), ("its base", model.get("base"))):
        if reference:
            pins.append((kind, reference.get("name", ""), _pinned(reference)))
    for role, digest in staged.get("rows", {}).get("digests", {}).items():
        sources = recorded_parts((spec.get("data") or {}).get(role) or {})
        given = [path for each in sources for path in each.get("path", ["held out"])]
        pins.append((f"data.{role}", ", ".join(given), digest))
    for name, reference in staged.get("inputs", {}).get("references", {}).items():
        given = spec["train"]["inputs"][name]
        pins.append((f"inputs.{name}", given.get("path") or given["node"], _pinned(reference)))
    if source := staged.get("source"):
        origin = source.get("origin", {})
        pins.append(("source", origin.get("path") or origin.get("uri") or "", source["digest"]))
        if "commit" in origin:
            pins.append(("git", f"{origin['url']}@{origin['ref']}", origin["commit"]))
    image = staged.get("image", {}).get("image")
    name, _, digest = (image or "stock").partition("@")
    pins.append(("image", name, digest))
    if resume := staged.get("resume"):
        pins.append(("resumed from", f"{resume['run']} {resume['checkpoint']}", resume["digest"]))
    evaluation, known = staged.get("judging", {}), {pinned for _, _, pinned in pins}
    for name, parts in suite_digests(run.store, evaluation).items():
        pins += [(f"suite {name}", part, to) for part, to in parts.items() if to not in known]
    for name, suite in evaluation.get("suites", {}).items():
        if baseline := suite["rival"].get("model"):
            pins.append((f"suite {name}", f"baseline {suite['rival']['name']}", _pinned(baseline)))
    shown = {pinned for _, _, pinned in pins}
    others = saved.get("pins", {}).items()
    pins += [("pin", ref, to) for ref, to in others if to.rpartition("@")[2] not in shown]
    recipe = f", recipe version {inputs['recipe']}" if "recipe" in inputs else ""
    return [*pins, ("key", f"{inputs['method']}{recipe}", run.record.get("key", ""))]


def _pinned(reference: Record) -> str:
    return str(reference.get("commit") or reference.get("digest") or "by its name alone")
