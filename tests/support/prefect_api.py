"""Reading back what a real Prefect server has recorded."""

import time
from functools import cache

import httpx

from tests.support.waiting import until
from tunelock.file_locks import is_held
from tunelock.orchestrator.home_server import HomeServer

_REPEAT_SECONDS = 0.15
_asked_at = {}


@cache
def _client():
    return httpx.Client(trust_env=False, timeout=60, headers={"Connection": "close"})


def ask(route, body=None, server=None, method="POST"):
    server = server or HomeServer()
    url, auth = f"{server.url}/api/{route}", tuple(server.auth.split(":"))
    # A test that polls would otherwise keep the server busier than its flows do.
    question = f"{url} {body}"
    time.sleep(max(_asked_at.get(question, 0) + _REPEAT_SECONDS - time.monotonic(), 0))

    def answered():
        reply = _client().request(method, url, json=body or {}, auth=auth)
        # SQLite is busy for a moment.
        return reply.status_code != 503 and reply.raise_for_status()

    reply = until(answered, "the Prefect server")
    _asked_at[question] = time.monotonic()
    return reply.json() if reply.content else None


def artifacts_of(flow_run):
    found = ask("artifacts/filter", {"flow_runs": {"id": {"any_": [flow_run["id"]]}}})
    return {artifact["key"].partition("-")[2]: artifact for artifact in found}


def logs_of(flow_run):
    wanted = {"flow_run_id": {"any_": [flow_run["id"]]}}
    found = ask("logs/filter", {"logs": wanted, "sort": "TIMESTAMP_ASC"})
    return [entry["message"] for entry in found]


def set_state(flow_run, kind):
    ask(f"flow_runs/{flow_run['id']}/set_state", {"state": {"type": kind}})


def state_of(flow_run):
    found = ask("flow_runs/filter", {"flow_runs": {"id": {"any_": [flow_run["id"]]}}})
    return found[0]["state_type"]


def start(deployment, **parameters):
    """Start a flow run of a deployment, as its form does."""
    found = ask(f"deployments/name/{deployment}", method="GET")
    return ask(f"deployments/{found['id']}/create_flow_run", {"parameters": parameters})


def delete_deployments():
    for deployment in ask("deployments/filter"):
        ask(f"deployments/{deployment['id']}", method="DELETE")


def close_open_flow_runs():
    """Or a later test's `reconcile` would pick up what this one has killed."""
    if is_held(HomeServer().running):
        under_way = {"state": {"type": {"any_": ["RUNNING", "CANCELLING"]}}}
        for run in ask("flow_runs/filter", {"flow_runs": under_way}):
            ask(f"flow_runs/{run['id']}/set_state", {"state": {"type": "CRASHED"}, "force": True})


def flow_runs(project, server=None):
    """A project's flow runs, oldest first."""
    found = ask("flow_runs/filter", {"sort": "START_TIME_DESC"}, server)
    return [run for run in reversed(found) if str(project.root) in str(run["parameters"])]


def task_runs(flow_run, count):
    """A flow run's tasks by name, once that many have ended."""

    def ended():
        found = ask("task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run["id"]]}}})
        done = {run["name"]: run for run in found if run["end_time"]}
        return len(done) >= count and done

    return until(ended, "the tasks to be recorded")
