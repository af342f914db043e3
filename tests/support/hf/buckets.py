"""Buckets: no conditional write, prefixes that are mere text, and bytes behind a redirect."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.support.hf.replies import require_member, send_json, send_page, stamp
from tests.support.hub import Refusal

_API = re.compile(r"/api/buckets/([^/]+/[^/]+)(?:/([^/]+)(?:/(.*))?)?")
_FILE = re.compile(r"/buckets/([^/]+/[^/]+)/resolve/(.+)")
_BLOB = re.compile(r"/cdn/([0-9a-f]{64})")


@dataclass
class Bucket:
    private: bool = True
    hashes: dict = field(default_factory=dict)


class Buckets:
    def __init__(self, blobs):
        self.all = {}
        self.page_size = 50
        self.before_write = lambda path: None
        """Called for each added file, before it counts."""
        self.failing = set()
        """The paths that a batch leaves out, and lists as failed."""
        self._blobs = blobs
        self._lock = threading.Lock()

    def put(self, name, files):
        """Lay files into a bucket, creating it if need be."""
        bucket = self.all.setdefault(name, Bucket())
        for path, text in files.items():
            bucket.hashes[path] = hashlib.sha256(text.encode()).hexdigest()
            self._blobs[bucket.hashes[path]] = text.encode()

    def files(self, name):
        with self._lock:
            return {path: self._blobs[found] for path, found in self.all[name].hashes.items()}

    def __call__(self, request, path):
        if found := _BLOB.fullmatch(path):
            request.send(200, self._blobs[found[1]], {"Content-Type": "application/octet-stream"})
        elif found := _FILE.fullmatch(path):
            self._resolve(request, found[1], unquote(found[2]))
        elif found := _API.fullmatch(path):
            self._api(request, found[1], found[2], unquote(found[3] or ""))
        return bool(found)

    def _open(self, request, name):
        if name not in self.all or request.bearer != request.hub.token:
            raise Refusal(404 if request.bearer else 401, "RepoNotFound")
        return self.all[name]

    def _resolve(self, request, name, path):
        digest = self._open(request, name).hashes.get(path)
        if digest is None:
            raise Refusal(404, "EntryNotFound")
        headers = {
            # Another origin, as the Hub's storage is.
            "Location": f"{request.hub.url.replace('127.0.0.1', 'localhost')}/cdn/{digest}",
            "X-Xet-Hash": digest,
            "X-Linked-Size": len(self._blobs[digest]),
            "Link": f'<{request.hub.url}/api/buckets/{name}/xet-read-token>; rel="xet-auth"',
        }
        request.send(302, b"", headers)

    def _api(self, request, name, action, prefix):
        if (request.command, action) == ("POST", None):
            self._create(request, name)
            return
        bucket = self._open(request, name)
        with self._lock:
            entries = [
                {"type": "file", "path": path, "size": len(self._blobs[found]), "xetHash": found}
                for path, found in sorted(bucket.hashes.items())
            ]
        match action:
            case None:
                about = {"createdAt": stamp(0), "size": 0, "totalFiles": len(entries)}
                send_json(request, {"id": name, "private": bucket.private, **about})
            case "xet-read-token":
                request.hub.xet.grant(request, "read")
            case "xet-write-token":
                request.grant_upload()
            case "paths-info":
                asked = json.loads(request.body)["paths"]
                send_json(request, [entry for entry in entries if entry["path"] in asked])
            case "tree":
                is_recursive = request.query.get("recursive", [""])[0].lower() == "true"
                found = [entry for entry in entries if entry["path"].startswith(prefix)]
                send_page(request, found if is_recursive else _top(found, prefix), self.page_size)
            case "batch":
                self._batch(request, bucket)
            case _:
                raise Refusal(404, "NoSuchRoute")

    def _create(self, request, name):
        require_member(request, name.split("/")[0])
        url = f"{request.hub.url}/buckets/{name}"
        made = Bucket(json.loads(request.body).get("visibility") == "private")
        if self.all.setdefault(name, made) is not made:
            raise Refusal(409, "AlreadyExists", url=url)
        send_json(request, {"url": url})

    def _batch(self, request, bucket):
        changes = [*map(json.loads, request.body.splitlines())]
        paths = (change["path"] for change in changes)
        failed = [{"path": path, "error": "Failed"} for path in paths if path in self.failing]
        for change in (change for change in changes if change["path"] not in self.failing):
            if change["type"] == "addFile":
                self.before_write(change["path"])
            with self._lock:
                if change["type"] == "addFile":
                    bucket.hashes[change["path"]] = change["xetHash"]
                else:
                    bucket.hashes.pop(change["path"], None)
        status = 422 if failed and len(failed) == len(changes) else 200
        request.send(status, json.dumps({"success": not failed, "failed": failed}).encode(), {})


def _top(entries, prefix):
    """Fold whatever lies deeper than the prefix's children into folders."""
    folded = {}
    for entry in entries:
        end = entry["path"].find("/", len(prefix) + 1)
        entry = entry if end < 0 else {"type": "directory", "path": entry["path"][:end]}
        folded[entry["path"]] = entry
    return list(folded.values())
