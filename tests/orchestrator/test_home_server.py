"""The Prefect server that tunelock keeps."""

import asyncio
import os
import signal
import stat
import time
from contextlib import suppress

import httpx
import pytest

from tests.support.prefect_api import flow_runs
from tests.support.waiting import is_alive, until
from tunelock.errors import TunelockError
from tunelock.orchestrator.home_server import HomeServer
from tunelock.orchestrator.server_process import retry_on_503

EMPTY_APP = """
def create_app(final):
    async def app(scope, receive, send):
        while scope["type"] == "lifespan":
            kind = (await receive())["type"]
            await send({"type": f"{kind}.complete"})
            if kind == "lifespan.shutdown":
                return
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body"})
    return app
"""


@pytest.fixture
def own_server(project):
    project.environment["TUNELOCK_HOME"] = str(project.root / "home")
    server = HomeServer(project.root / "home" / "prefect")
    yield server
    project.close()
    server.stop()


def test_it_listens_on_loopback_and_wants_the_auth_string(project):
    found = project.cli("ui", "--json").json
    assert found["url"].startswith("http://127.0.0.1:")
    server = HomeServer()
    assert stat.S_IMODE(server.auth_file.stat().st_mode) == 0o600
    with httpx.Client(base_url=found["url"], trust_env=False, follow_redirects=True) as client:
        assert client.post("/api/flows/filter").status_code == 401
        assert "<html" in client.get("/", headers={"Accept": "text/html"}).text
        settings = client.get("/api/admin/settings", auth=tuple(server.auth.split(":"))).json()
    assert settings["server"]["analytics_enabled"] is False


def test_it_stays_while_leased_comes_back_after_a_kill_and_ends_when_idle(project, monkeypatch):
    # Prefect's own app takes seconds to start, and the slow test below has it.
    project.write("prefect/__init__.py", "")
    project.write("prefect/server/api/server.py", EMPTY_APP)
    monkeypatch.setenv("PYTHONPATH", str(project.folder))
    monkeypatch.setenv("TUNELOCK_SERVER_IDLE_SECONDS", "0")
    server = HomeServer(project.control)

    def pid():
        with suppress(OSError, ValueError):
            return int(server.pid_file.read_text())

    with server.leased():
        first, url = pid(), server.url
        with pytest.raises(TunelockError, match="in use"):
            server.stop()
        time.sleep(1.5)  # Longer than the interval at which an idle server would notice.
        assert is_alive(first)
        os.kill(first, signal.SIGKILL)
        second = until(lambda: (now := pid()) != first and now, "a new server")
        assert httpx.get(url, trust_env=False, timeout=60).status_code == 200
    until(lambda: not is_alive(second), "the idle server to end")

    monkeypatch.delenv("TUNELOCK_SERVER_IDLE_SECONDS")
    assert [server.start(), server.stop(), server.stop()] == [True, True, False]


@pytest.mark.chaos
def test_it_outlasts_a_flow_and_a_kill_and_then_ends_when_idle(project, own_server):
    project.environment["TUNELOCK_SERVER_IDLE_SECONDS"] = "0"
    commands = [project.stepper("hold@1").start("run", "spec.yaml"), project.start("ui")]
    project.held()
    first = int(own_server.pid_file.read_text())
    assert "in use" in project.cli("ui", "--stop", code=1).err
    time.sleep(2)  # Twice the interval at which an idle server would notice.
    assert is_alive(first)
    os.kill(first, signal.SIGKILL)
    project.release()
    assert [project.finish(command).code for command in commands] == [0, 0]
    second = int(own_server.pid_file.read_text())
    until(lambda: not is_alive(second), "the idle server to end")

    del project.environment["TUNELOCK_SERVER_IDLE_SECONDS"]
    project.cli("ui")
    assert [run["state_name"] for run in flow_runs(project, own_server)] == ["Completed"]
    assert project.cli("ui", "--stop", "--json").json == {"stopped": True}
    assert project.cli("ui", "--stop", "--json").json == {"stopped": False}


def test_a_request_that_the_database_refuses_for_a_moment_is_replayed():
    refusals = [503, 503]

    async def busy(scope, receive, send):
        body = (await receive())["body"]
        status = refusals.pop() if refusals else 200
        await send({"type": "http.response.start", "status": status, "headers": []})
        await send({"type": "http.response.body", "body": body})

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(retry_on_503(busy))) as client:
            return await client.post("http://127.0.0.1/api", content=b"once")

    reply = asyncio.run(post())
    assert (reply.status_code, reply.content, refusals) == (200, b"once", [])
