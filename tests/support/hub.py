"""A Hub-shaped server on loopback, with state, for the real clients to talk to.

    commit = hub.commit("acme/model", {"config.json": "{}"})      # creates or moves `main`
    hub.commit("acme/rows", {"train.csv": ...}, kind="dataset", branch="v2")
    hub.repo("acme/model").gated = True                           # then HF_TOKEN=hub.token
    hub.files("acme/model")                                       # what a client uploaded
    hub.fail_with = 503                                           # until it is None again

Weights are uploaded through Xet (xet.py), and other files inline. Downloads are plain.
"""

import base64
import hashlib
import json
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import certifi
import pytest

from tests.support.xet import Xet
from tunelock.store.hf_upload import uploader

_API = re.compile(r"/api/(model|dataset)s/([^/]+/[^/]+)(?:/([^/]+)(?:/([^/]+)(?:/(.*))?)?)?")
_FILE = re.compile(r"/(?:(dataset)s/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)")
_XET_TOKEN = re.compile(r"/api/(model|dataset)s/([^/]+/[^/]+)/xet-write-token/.+")
_LARGE = (".safetensors", ".bin", ".gguf", ".pt", ".parquet")
"""Some of the endings that a new repository's .gitattributes keeps out of git."""


class Refusal(Exception):
    def __init__(self, status, code, **headers):
        self.status = status
        self.headers = {"X-Error-Code": code, **headers}


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)
    """Branches and tags, each with its commit."""
    commits: dict = field(default_factory=dict)
    """The files of each commit, oldest first."""

    def resolve(self, revision):
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return commit


class Hub:
    token = "hf_everything"
    """Opens every repository, and may write."""
    stranger_token = "hf_stranger"
    """A valid token with access to nothing private or gated."""

    def __init__(self):
        self.repos = {}
        self.requests = []
        """The method and path of each request so far."""
        self.fail_with = None
        self.token_expires_at = None
        """The Unix time from which `token` is refused, as one from a browser login is."""
        self.is_rate_limited = lambda request: False
        """Says which API calls get a 429, with minutes left in the limit's window."""
        self.is_full = False
        """Whether the account's storage is used up."""
        self.xet = Xet()
        self.extensions = [self.xet]
        """Each gets a request's handler and its path, and returns whether it has answered."""
        self.url = None
        self.lock = threading.RLock()

    def api_calls(self):
        """Return the requests that count against the API's rate limit. Downloads have their own."""
        return [(method, path) for method, path in self.requests if path.startswith("/api/")]

    def downloads(self):
        return [path for _, path in self.requests if "/resolve/" in path]

    def repo(self, name, kind="model"):
        return self.repos[kind, name]

    def files(self, name, kind="model", revision="main"):
        repo = self.repo(name, kind)
        return repo.commits[repo.resolve(revision)]

    def commit(self, name, files, *, kind="model", branch="main"):
        """Lay files (None deletes one) over a branch, and return the new commit."""
        with self.lock:
            repo = self.repos.setdefault((kind, name), Repo())
            parent = repo.refs.get(branch) or repo.refs.get("main")
            tree = {
                path: content.encode() if isinstance(content, str) else content
                for path, content in {**repo.commits.get(parent, {}), **files}.items()
                if content is not None
            }
            # Clients cache by commit, so other content must never get the same one.
            blobs = sorted((path, _blob_id(content)) for path, content in tree.items())
            commit = hashlib.sha1(repr((name, parent, blobs)).encode()).hexdigest()
            repo.commits[commit], repo.refs[branch] = tree, commit
            return commit

    def commit_folder(self, name, folder, **options):
        paths = [path for path in folder.rglob("*") if path.is_file()]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        return self.commit(name, files, **options)


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def _entries(files):
    folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
    return [{"type": "directory", "path": path, "oid": "0" * 40} for path in sorted(folders)] + [
        _entry(path, content) for path, content in sorted(files.items())
    ]


def _entry(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": _blob_id(content)}
    if path.endswith(_LARGE):
        digest = hashlib.sha256(content).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 130}
    return entry


class _Server(ThreadingHTTPServer):
    # Parallel uploads overflow the default of 5, and then wait a second to connect again.
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.hub = self.server.hub
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.body = self.read_body()
        self.bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.hub.requests.append((self.command, unquote(url.path)))
        try:
            self.admit()
            if any(extension(self, url.path) for extension in self.hub.extensions):
                return
            with self.hub.lock:
                if match := _FILE.fullmatch(url.path):
                    self.send_file(*(unquote(part or "model") for part in match.groups()))
                elif match := _XET_TOKEN.fullmatch(url.path):
                    self.open_repo(*match.groups())
                    self.grant_upload()
                else:
                    self.send(200, json.dumps(self.answer(url.path)).encode(), {})
        except Refusal as refusal:
            error = {"error": refusal.headers["X-Error-Code"], "url": refusal.headers.get("url")}
            self.send(refusal.status, json.dumps(error).encode(), refusal.headers)

    do_HEAD = do_POST = do_PUT = do_GET

    def admit(self):
        hub = self.hub
        if hub.fail_with:
            raise Refusal(hub.fail_with, "Unavailable")
        if self.bearer == hub.token and hub.token_expires_at and time.time() > hub.token_expires_at:
            problem = "Invalid credentials in Authorization header"
            raise Refusal(401, "Unauthorized", **{"X-Error-Message": problem})
        if self.path.startswith("/api/") and hub.is_rate_limited(self):
            policy = {"RateLimit-Policy": '"fixed window";"api";q=1000;w=300'}
            raise Refusal(429, "TooManyRequests", RateLimit='"api";r=0;t=280', **policy)

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while len(part := self.rfile.read(int(self.rfile.readline(), 16) + 2)) > 2:
            body += part[:-2]
        return body

    def send(self, status, content, headers):
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content), **headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def open_repo(self, kind, name, *, for_content=False):
        repo = self.hub.repos.get((kind, name))
        allowed = self.bearer == self.hub.token
        if repo is None or (repo.private and not allowed):
            raise Refusal(404 if self.bearer else 401, "RepoNotFound")
        # Anyone may see what a gated repository holds, but not read it.
        if repo.gated and for_content and not allowed:
            raise Refusal(403 if self.bearer else 401, "GatedRepo")
        return repo

    def require_writer(self):
        if self.bearer != self.hub.token:
            raise Refusal(403 if self.bearer else 401, "Forbidden")

    def grant_upload(self):
        self.require_writer()
        if self.hub.is_full:
            problem = "Private repository storage limit reached"
            raise Refusal(403, "Forbidden", **{"X-Error-Message": problem})
        self.hub.xet.grant(self, "write")

    def send_file(self, kind, name, revision, path):
        repo = self.open_repo(kind, name, for_content=True)
        commit = repo.resolve(revision)
        headers = {"X-Repo-Commit": commit}
        content = repo.commits[commit].get(path)
        if content is None:
            raise Refusal(404, "EntryNotFound", **headers)
        headers |= {"ETag": f'"{_blob_id(content)}"', "Content-Type": "application/octet-stream"}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            part = content[int(span[1]) : int(span[2]) + 1 if span[2] else None]
            last = int(span[1]) + len(part) - 1
            headers["Content-Range"] = f"bytes {span[1]}-{last}/{len(content)}"
            self.send(206, part, headers)
        else:
            self.send(200, content, headers)

    def answer(self, path):
        if path == "/api/whoami-v2":
            if self.bearer not in (self.hub.token, self.hub.stranger_token):
                raise Refusal(401, "Unauthorized")
            auth = {"accessToken": {"role": "write"}}
            if expiry := self.hub.token_expires_at:
                auth["expiresAt"] = f"{datetime.fromtimestamp(expiry, UTC):%Y-%m-%dT%H:%M:%S}.000Z"
            return {"type": "user", "name": "acme", "auth": auth}
        if path == "/api/validate-yaml":
            return {"errors": [], "warnings": []}
        if path == "/api/repos/create":
            return self.create_repo(json.loads(self.body))
        if not (match := _API.fullmatch(path)):
            raise Refusal(404, "NoSuchRoute")
        kind, name, action, revision, inner = (unquote(part or "") for part in match.groups())
        repo = self.open_repo(kind, name, for_content=action == "auth-check")
        if action == "auth-check":
            return {}
        if action == "refs":
            refs = repo.refs.items()
            branches = [{"name": a, "ref": f"refs/heads/{a}", "targetCommit": b} for a, b in refs]
            return {"branches": branches, "tags": [], "converts": []}
        if action in ("branch", "tag"):
            self.require_writer()
            options = json.loads(self.body or "{}")
            start = revision if action == "tag" else options.get("startingPoint", "main")
            repo.refs.setdefault(options.get("tag", revision), repo.resolve(start))
            return {}
        commit = repo.resolve(revision or "main")
        files = repo.commits[commit]
        match action:
            case "" | "revision":
                return self.describe(name, repo, commit)
            case "tree":
                return self.list_tree(files, inner.strip("/"))
            case "paths-info":
                paths = parse_qs(self.body.decode()).get("paths", [])
                return [entry for entry in _entries(files) if entry["path"] in paths]
            case "preupload":
                self.require_writer()
                return {"files": [self.plan(f, files) for f in json.loads(self.body)["files"]]}
            case "commit":
                return self.accept_commit(kind, name, revision, files)
        raise Refusal(404, "NoSuchRoute")

    def repo_url(self, kind, name):
        return f"{self.hub.url}/{'datasets/' if kind == 'dataset' else ''}{name}"

    def create_repo(self, request):
        self.require_writer()
        kind = request.get("type") or "model"
        name = f"{request.get('organization') or 'acme'}/{request['name']}"
        if (kind, name) in self.hub.repos:
            raise Refusal(409, "AlreadyExists", url=self.repo_url(kind, name))
        self.hub.commit(name, {".gitattributes": ""}, kind=kind)
        private = request.get("private") or request.get("visibility") == "private"
        self.hub.repo(name, kind).private = private
        return {"url": self.repo_url(kind, name)}

    def describe(self, name, repo, commit):
        return {
            "id": name,
            "sha": commit,
            "private": repo.private,
            "gated": repo.gated and "manual",
            "siblings": [
                {"rfilename": path, "size": len(content), "blobId": _blob_id(content)}
                for path, content in sorted(repo.commits[commit].items())
            ],
        }

    def list_tree(self, files, folder):
        prefix = f"{folder}/" if folder else ""
        entries = [entry for entry in _entries(files) if entry["path"].startswith(prefix)]
        if folder and not entries:
            raise Refusal(404, "EntryNotFound")
        recursive = self.query.get("recursive", [""])[0].lower() == "true"
        return [entry for entry in entries if recursive or "/" not in entry["path"][len(prefix) :]]

    def plan(self, file, files):
        path, known = file["path"], {}
        if path in files:
            entry = _entry(path, files[path])
            known = {"oid": entry.get("lfs", entry)["oid"]}
        mode = "lfs" if path.endswith(_LARGE) else "regular"
        return {"path": path, "uploadMode": mode, "shouldIgnore": False, **known}

    def accept_commit(self, kind, name, branch, files):
        self.require_writer()
        changes = {}
        for item in map(json.loads, self.body.splitlines()):
            value = item["value"]
            if item["key"] == "file":
                changes[value["path"]] = base64.b64decode(value["content"])
            elif item["key"] == "lfsFile":
                changes[value["path"]] = self.hub.xet.by_sha256[value["oid"]]
            elif item["key"] == "deletedFile":
                changes[value["path"]] = None
            elif item["key"] == "deletedFolder":
                changes |= {path: None for path in files if path.startswith(value["path"])}
        commit = self.hub.commit(name, changes, kind=kind, branch=branch)
        return {"commitOid": commit, "commitUrl": f"{self.repo_url(kind, name)}/commit/{commit}"}


def _one_certificate(folder):
    """Return the variables that trust one authority. Xet loads all of them for each transfer."""
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
    (folder / "certificates").mkdir()
    (folder / "authority.pem").write_text(f"{first[first.index('-----BEGIN') :]}{end}\n")
    return {"SSL_CERT_FILE": folder / "authority.pem", "SSL_CERT_DIR": folder / "certificates"}


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """An empty Hub. This process and its children use it, with no token and an empty cache."""
    from huggingface_hub import HfFileSystem, constants, hf_api
    from huggingface_hub.utils import _xet

    server = _Server(("127.0.0.1", 0), _Handler)
    server.hub = state = Hub()
    state.url = f"http://127.0.0.1:{server.server_port}"
    folder = tmp_path_factory.mktemp("hub-client")
    monkeypatch.setenv("HF_ENDPOINT", state.url)
    monkeypatch.setenv("HF_HOME", str(folder))
    monkeypatch.setenv("HF_HUB_CACHE", str(folder / "hub"))
    for name, path in _one_certificate(tmp_path_factory.mktemp("trust")).items():
        monkeypatch.setenv(name, str(path))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    # The clients copy these settings when they are imported.
    template = state.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", state.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(folder / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_STORED_TOKENS_PATH", str(folder / "stored_tokens"))
    # A Xet session remembers which chunks the storage has.
    monkeypatch.setattr(_xet, "_GLOBAL_XET_HOLDER", _xet.XetSessionHolder())
    uploader.cache_clear()
    monkeypatch.setattr(hf_api.api, "endpoint", state.url)
    if "datasets" in sys.modules:
        config = sys.modules["datasets"].config
        monkeypatch.setattr(config, "HF_ENDPOINT", state.url)
        monkeypatch.setattr(config, "HF_DATASETS_CACHE", folder / "datasets")
    HfFileSystem.clear_instance_cache()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield state
    finally:
        server.shutdown()
        server.server_close()
