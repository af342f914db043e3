"""A store in a Hugging Face bucket: `hf://buckets/<namespace>/<name>[/prefix]`."""

from __future__ import annotations

import errno
import re
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Mapping
from urllib.parse import quote

from tunelock.errors import AccessDeniedError, InputError, NotFoundError, TransientError
from tunelock.store.base import Store
from tunelock.store.hf_upload import uploader
from tunelock.store.hub import hub_errors, signed_in

if TYPE_CHECKING:
    from huggingface_hub import HfApi

SCHEME = "hf://"

_URL = re.compile(r"hf://buckets/(\w[\w.-]*/\w[\w.-]*)((?:/(?!\.\.?(?:/|$))[^/]+)*)")
_IN_CHUNKS_BYTES = 16 << 20


def split_url(url: str) -> tuple[str, str]:
    """Return a URL's bucket, as `namespace/name`, and the path within it."""
    found = _URL.fullmatch(url.rstrip("/"))
    if found is None:
        raise InputError(
            f"'{url}' is not a Hugging Face bucket.",
            "Write hf://buckets/owner/name, optionally with /a/prefix.",
        )
    return found[1], found[2].lstrip("/")


class _QuietTransfers:
    """Turns the client's progress bars off while any thread downloads.

    It would draw one for each file, and has one switch for all threads.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._transfers = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        from huggingface_hub import utils

        with self._lock:
            if not self._transfers:
                self._restore.enter_context(utils.disable_progress_bars())  # type: ignore[attr-defined]
            self._transfers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._transfers -= 1
            if not self._transfers:
                self._restore.close()


_quietly = _QuietTransfers()


class HfBucketStore(Store):
    has_conditional_write = False
    files_per_upload = 1000
    # A free account has 1,000 API calls in 5 minutes for all its jobs, and a write takes one.
    progress_seconds = 30
    state_seconds = 300

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._bucket, self._root = split_url(url)

    def route(self, path: str) -> str:
        """Return where on the Hub a plain GET, with a token, gives an object's bytes."""
        return f"/buckets/{self._bucket}/resolve/{quote(self._key(path))}"

    def make(self) -> None:
        """Create the bucket, as a private one, if it is absent."""
        from huggingface_hub.errors import BucketNotFoundError

        with self._client() as api:
            try:
                is_private = api.bucket_info(self._bucket).private
            except BucketNotFoundError:
                api.create_bucket(self._bucket, private=True, exist_ok=True)
                return
        if not is_private:
            raise InputError(
                f"{self.url} is public, and would show your code, data and models to anyone.",
                "Make it private, or give the target a 'store'.",
            )

    def read(self, path: str) -> bytes | None:
        with self._client() as api, self._get(api, path) as reply:
            return None if reply is None else bytes(reply.read())

    def write(self, path: str, data: bytes) -> None:
        self._add({path: data})

    def write_many(self, objects: Mapping[str, bytes]) -> None:
        self._add(objects)

    def create(self, path: str, data: bytes) -> bool:
        if self.read(path) is None:
            self.write(path, data)
        # The bytes that stand may be a racer's, or our own from a call whose reply was lost.
        return self.read(path) == data

    def upload(self, file: Path, path: str) -> None:
        self.upload_many({path: file})

    def upload_many(self, files: Mapping[str, Path]) -> None:
        # A missing or unreadable source is the caller's to handle, not a fault of the store.
        for file in files.values():
            file.open("rb").close()
        self._add(files)

    def download(self, path: str, file: Path) -> bool:
        with self._client() as api:
            with self._get(api, path) as reply:
                size = reply and reply.headers.get("Content-Length")
                if size and int(size) < _IN_CHUNKS_BYTES:
                    file.write_bytes(reply.read())
                    return True
            found = list(api.get_bucket_paths_info(self._bucket, [self._key(path)]))
            if found:
                with _quietly, _xet_errors(self.url):
                    api.download_bucket_files(self._bucket, [(found[0], file)])
            return bool(found)

    def children(self, prefix: str) -> list[str]:
        return sorted({name.partition("/")[0] for name in self._below(prefix, False)} - {""})

    def sizes(self, prefix: str) -> dict[str, int]:
        below = self._below(prefix, True)
        return {name: entry.size for name, entry in below.items() if entry.type == "file"}

    def versions(self) -> dict[str, tuple[int, str]]:
        """Return each object's size and hash. One at the URL itself has the path ''."""
        top = f"{self._root}/" if self._root else ""
        return {
            entry.path[len(top) :]: (entry.size, entry.xet_hash)
            for entry in self._listing(self._root, True)
            if entry.type == "file" and f"{entry.path}/".startswith(top)
        }

    def remove(self, path: str) -> None:
        key = self._key(path)
        files = [entry.path for entry in self._listing(key, True) if entry.type == "file"]
        if matching := [name for name in files if f"{name}/".startswith(f"{key}/")]:
            with self._client() as api:
                api.batch_bucket_files(self._bucket, delete=matching)

    def _add(self, sources: Mapping[str, bytes | Path]) -> None:
        keyed = {self._key(path): source for path, source in sources.items()}
        with self._client() as api, _xet_errors(self.url):
            uploader(api.endpoint, self._bucket, api.token).add(keyed)

    def _below(self, prefix: str, recursive: bool) -> dict[str, Any]:
        key = self._key(prefix)
        top, entries = f"{key}/", self._listing(key, recursive)
        # To the Hub, `runs/a` is also a prefix of `runs/ab`.
        return {entry.path[len(top) :]: entry for entry in entries if entry.path.startswith(top)}

    def _listing(self, key: str, recursive: bool) -> list[Any]:
        from huggingface_hub.errors import EntryNotFoundError

        with self._client() as api:
            try:
                return list(api.list_bucket_tree(self._bucket, key, recursive=recursive))
            except EntryNotFoundError:
                return []

    @contextmanager
    def _get(self, api: HfApi, path: str) -> Iterator[Any]:
        """Yield the reply with an object's bytes, or None.

        This is one request, which counts as a download. Xet takes three from the scarcer API calls.
        """
        from huggingface_hub import get_session, hf_raise_for_status

        url, headers = api.endpoint + self.route(path), {"Authorization": f"Bearer {api.token}"}
        with get_session().stream("GET", url, headers=headers) as reply:
            if reply.headers.get("X-Error-Code") == "EntryNotFound":
                yield None
                return
            if reply.status_code != 404:
                hf_raise_for_status(reply)
                yield reply
                return
        # Any other 404 may mean the bucket, or a fault on the way.
        if list(api.get_bucket_paths_info(self._bucket, [self._key(path)])):
            raise TransientError(f"{self.url}/{path} is listed, and cannot be read yet.")
        yield None

    @contextmanager
    def _client(self) -> Iterator[HfApi]:
        from huggingface_hub.errors import BucketBatchError, BucketNotFoundError

        with hub_errors(self.url):
            try:
                yield signed_in(self.url)
            except BucketNotFoundError as error:
                raise NotFoundError(
                    f"{self.url} does not exist, or the token may not see it.",
                    f"Check the name, or make it with `hf buckets create {self._bucket} "
                    "--private`.",
                ) from error
            except BucketBatchError as error:
                raise TransientError(f"{self.url} did not take every change: {error}") from error

    def _key(self, path: str) -> str:
        return "/".join(filter(None, (self._root, path)))


@contextmanager
def _xet_errors(url: str) -> Iterator[None]:
    """Give all of Xet's faults the class of a failed connection.

    `hub_errors` then tells a refusal from an outage.
    """
    from huggingface_hub.errors import HfHubHTTPError

    try:
        yield
    except (HfHubHTTPError, FileNotFoundError):
        raise
    except (OSError, RuntimeError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        if isinstance(error, PermissionError):
            raise AccessDeniedError(
                f"No access to {url}: {error}.", "Check that the token may write to it."
            ) from error
        raise ConnectionError(str(error)) from error
