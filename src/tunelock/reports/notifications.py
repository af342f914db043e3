"""Sends the notifications of a spec's `notify`. A fault here never fails a run."""

import logging
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from tunelock.errors import TunelockError
from tunelock.evaluation.formatting import verdict_lines
from tunelock.hashing import digest_value
from tunelock.job.description import SMOKE_RUN_VARIABLE
from tunelock.reports.smoke_history import History, smoke_name
from tunelock.runs import events, formatting
from tunelock.runs.context import Context
from tunelock.runs.known_stores import default_store_url
from tunelock.runs.report import RunReport
from tunelock.spec.automation import VARIABLE, Notify, NotifyOn
from tunelock.store import Store, open_store, paths
from tunelock.store.records import peek_record, write_record

_PASSWORD = re.compile(rf"(?<=:){VARIABLE.pattern}(?=@)")
_HEADLINES = {
    "failure": "failed",
    "gate": "did not pass its gate",
    "recovery": "passes again",
    "success": "succeeded",
}


def notify(context: Context, report: RunReport, flow_run: str) -> None:
    """Send one notification for an outcome, however many commands reach it.

    `flow_run` tells apart the failures that happened before the first attempt.
    """
    settings, name = context.spec.notify, context.spec.name
    if settings is None or report.is_pending or report.status in ("cancelled", "interrupted"):
        return
    if report.has_later_stage and not report.exit_code:
        return
    # A chain is one pipeline, which fails and recovers as a whole.
    name = context.chain.spec.name if context.chain else name
    outcome = [report.run, report.attempts, report.status, report.evaluation and report.error]
    outcome.append(None if report.attempts else flow_run)
    stores = []
    with suppress(TunelockError):
        stores.append(context.store)
    if night := context.spec.train.env.get(SMOKE_RUN_VARIABLE):
        occasion = _claim_night(stores, name, night, report, settings)
    else:
        occasion = _claim_outcome(stores, name, outcome, report, settings)
    if occasion and occasion in settings.on:
        headline = "is over its budget" if report.status == "over_budget" else _HEADLINES[occasion]
        _send_to_all(settings, f"{report.run or name} {headline}", report)


def notify_failed_night(
    settings: Notify, name: str, night: str, report: RunReport, history: History | None, target: str
) -> None:
    """Send one notification for a night that has failed with no context to notify from.

    Targets that fail with the same error share it, and a retry sends none.
    """
    stores, runs = ([history.store], history.name) if history else ([], smoke_name(name, target))
    is_new = _claim_night(stores, runs, night, report, settings) is not None
    with suppress(TunelockError):
        is_new = is_new and _claim(_home_store(), name, [night, report.error])
    if is_new and "failure" in settings.on:
        _send_to_all(settings, f"The smoke test of {name} failed", report)


def _home_store() -> Store:
    return open_store(default_store_url())


def _occasion_of(report: RunReport) -> NotifyOn:
    if report.status == "gate_failed":
        return "gate"
    return "failure" if report.exit_code else "success"


def _claim(store: Store, name: str, outcome: Sequence[object]) -> bool:
    """Return whether this command is the first to reach an outcome."""
    path = paths.notice(name, digest_value(outcome)[:32])
    return store.create(path, os.urandom(8).hex().encode())


def _claim_night(
    stores: list[Store], name: str, night: str, report: RunReport, settings: Notify
) -> NotifyOn | None:
    """Claim a night's outcome, also in the home: its own store may be unknown or down."""
    distinct = {store.url: store for store in (*stores, _home_store())}
    # A retry has another attempt or another run, and the same failure is no news.
    outcome = [night, _occasion_of(report)]
    return _claim_outcome([*distinct.values()], name, outcome, report, settings)


def _claim_outcome(
    stores: list[Store], name: str, outcome: Sequence[object], report: RunReport, settings: Notify
) -> NotifyOn | None:
    """Record an outcome as this name's last, and return its occasion. None if it is not new."""
    path, earlier = paths.notice(name, "last"), []
    for store in stores:
        # With the store down, a message that may be a repeat is better than none.
        with suppress(TunelockError):
            if not _claim(store, name, outcome):
                return None
            earlier.append(peek_record(store, path) or {})
            write_record(store, path, {"exit_code": report.exit_code, "at": time.time()})
    last = max(earlier, key=lambda record: record.get("at", 0), default={})
    has_recovered = not report.exit_code and last.get("exit_code")
    return "recovery" if has_recovered and "recovery" in settings.on else _occasion_of(report)


def _send_to_all(settings: Notify, title: str, report: RunReport) -> None:
    for number, url in enumerate(settings.urls, start=1):
        if problem := _send(url, title, _body(report), is_bad=bool(report.exit_code)):
            events.warn(f"The notification to entry {number} of 'notify' failed: {problem}.")


def _body(report: RunReport) -> str:
    lines = [report.error] if report.error and not report.evaluation else []
    lines += formatting.diagnosis_lines(report.diagnosis, report.run) if report.diagnosis else []
    lines += verdict_lines(report.evaluation) if report.evaluation else []
    lines += formatting.metric_lines(report.metrics) if not report.evaluation else []
    lines += report.cost.lines() if report.cost else []
    lines += [*report.remarks, *formatting.platform_lines(report.platform)]
    # Neither a sweep nor a run that was refused has a record to show.
    if report.run and (report.attempts or report.evaluation):
        lines.append(f"More: tunelock show {report.run}")
    return "\n".join(lines)


def _send(url: str, title: str, body: str, *, is_bad: bool) -> str | None:
    """Send a message. Return what went wrong, without the URL, which may hold a secret."""
    import apprise

    if missing := [name for name in VARIABLE.findall(url) if not os.environ.get(name)]:
        return f"the secret {missing[0]} is not set"
    # A password may hold `@`, `/` or `#`. One that is percent-encoded already stays as it is.
    url = _PASSWORD.sub(lambda found: quote(os.environ[found[1]], safe="%"), url)
    url = VARIABLE.sub(lambda found: os.environ[found[1]], url)
    logging.getLogger("apprise").propagate = False
    sender = apprise.Apprise()
    # Apprise knows the addresses of Slack and its like. Any other is a plain webhook.
    if not (sender.add(url) or sender.add(re.sub(r"^http", "json", url))):
        return "apprise does not know such a URL"
    kind = apprise.NotifyType.FAILURE if is_bad else apprise.NotifyType.SUCCESS
    try:
        sent = sender.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT)
    except Exception as error:
        return type(error).__name__
    return None if sent else "it was refused, or its server cannot be reached"
