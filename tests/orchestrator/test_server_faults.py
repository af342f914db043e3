"""The home and its Prefect server, with a proxy, a damaged database or a start that fails."""

import os
import re
import sqlite3
import stat
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.prefect_api import flow_runs
from tunelock.orchestrator.home_server import HomeServer

SAVE_BLOCK = """
import tunelock
from prefect.blocks.system import Secret
with tunelock.server():
    Secret(value="kept").save("key")
"""
FETCH = """
import os, pathlib, sys, urllib.request
answer = urllib.request.urlopen(sys.argv[2]).read()
pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"], "answer").write_bytes(answer)
"""


class RecordingProxy(BaseHTTPRequestHandler):
    """Answers every request itself, and forwards none."""

    def answer(self):
        self.server.requests.append(f"{self.command} {self.path}")
        self.send_response(200 if self.path.endswith("/elsewhere") else 502)
        self.end_headers()
        self.wfile.write(b"from the proxy")

    do_GET = do_POST = do_PUT = do_PATCH = do_CONNECT = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def proxy(project, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingProxy) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        project.environment.update(http_proxy=server.url, HTTPS_PROXY=server.url)
        yield server
        server.shutdown()


@pytest.fixture
def own_server(project):
    project.environment["TUNELOCK_HOME"] = str(project.root / "home")
    server = HomeServer(project.root / "home" / "prefect")
    server.folder.mkdir(parents=True)
    yield server
    project.close()
    server.stop()


def test_only_calls_to_our_own_server_bypass_the_proxy(project, proxy):
    project.environment["NO_PROXY"] = "internal.example"
    code = f"{FETCH}assert 'internal.example' in os.environ['no_proxy'].split(',')"
    project.script(code, args={"url": f"{proxy.url}/elsewhere"})
    report = project.cli("run", "spec.yaml", "--json").json
    assert Path(report["output_dir"], "answer").read_text() == "from the proxy"
    # Task states travel over a websocket, which would show here as CONNECT.
    assert proxy.requests == [f"GET {proxy.url}/elsewhere"]
    assert [run["state_name"] for run in flow_runs(project)] == ["Completed"]


def test_an_existing_home_is_closed_to_other_users_unless_it_is_a_sticky_folder(project):
    for mode, expected in ((0o755, 0o700), (0o1777, 0o1777)):
        home = project.root / f"home-{mode}"
        (home / "stores").mkdir(parents=True)
        home.chmod(mode)
        project.environment["TUNELOCK_HOME"] = str(home)
        project.cli("gc")
        assert stat.S_IMODE(home.stat().st_mode) == expected


def test_failed_starts_leave_a_sound_database_alone_and_name_the_cause(project, own_server):
    with closing(sqlite3.connect(own_server.folder / "prefect.db")) as database, database:
        database.execute("CREATE TABLE block_document AS SELECT 'secret' AS data")
    before = (own_server.folder / "prefect.db").read_bytes()
    # Only the server imports it.
    broken = project.write("broken/uvicorn.py", "raise ImportError('a broken install')")
    project.environment["PYTHONPATH"] = str(broken.parent)
    err = project.cli("ui", code=1).err
    assert [file.read_bytes() for file in own_server.folder.glob("*.db")] == [before]
    assert (own_server.folder / "prefect.db").exists()
    assert "does not start (ImportError: a broken install)" in err


def test_a_damaged_database_is_moved_to_a_dated_name_and_reported(project, own_server):
    (own_server.folder / "prefect.db").write_bytes(b"no database" * 100)
    # Recovery with a real server is in the slow test below.
    broken = project.write("broken/uvicorn.py", "raise ImportError('a broken install')")
    project.environment["PYTHONPATH"] = str(broken.parent)
    err = project.cli("ui", code=1).err
    kept = Path(re.search(r"is damaged, and was moved to (\S+\.db)\.", err)[1])
    assert re.fullmatch(r"prefect-damaged-\d{4}-\d\d-\d\d-.*\.db", kept.name)
    assert kept.read_bytes() == b"no database" * 100


@pytest.mark.chaos
def test_blocks_survive_a_newer_prefect_and_can_be_made_again_after_damage(project, own_server):
    def save_block():
        answer = project.finish(project.start_python("-c", SAVE_BLOCK))
        assert answer.code == 0, answer.err
        own_server.stop()
        return answer.err

    save_block()
    with closing(sqlite3.connect(own_server.database)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'newer'")
    assert "Can't locate revision" in project.cli("ui", code=1).err
    with closing(sqlite3.connect(own_server.database)) as database:
        assert database.execute("SELECT name FROM block_document").fetchall() == [("key",)]
    with own_server.database.open("r+b") as file:
        file.write(b"damage" * 100)
    assert "create any Secret blocks again" in save_block()
