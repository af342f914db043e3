"""Uploads to a Hugging Face bucket: the bytes go to Xet, and one API call gives them their paths.

`HfApi.batch_bucket_files` does the same, but asks for a new Xet token each time. That doubles the
API calls of a job, which the Hub rations.
"""

from __future__ import annotations

import json
import time
from functools import lru_cache
from pathlib import Path
from typing import Any, Mapping

from tunelock.errors import TransientError

_RENEW_SECONDS = 60
"""A Xet token with less time left is not used for a new upload."""
# The Hub answers 409 while it reorganises a bucket.
_RETRIED = (408, 409, 429, 500, 502, 503, 504)


class Uploader:
    """Adds files to one bucket, with a Xet token that it keeps for as long as that is valid."""

    def __init__(self, endpoint: str, bucket: str, token: str) -> None:
        from hf_xet import XetConfig, XetSession

        self._url = f"{endpoint}/api/buckets/{bucket}"
        self._login = {"Authorization": f"Bearer {token}"}
        self._session = XetSession(config=XetConfig().with_config("telemetry.enabled", False))
        self._grant: dict[str, Any] = {"exp": 0}

    def add(self, sources: Mapping[str, bytes | Path]) -> None:
        """Store up to 1,000 objects, by their keys in the bucket."""
        from huggingface_hub import hf_raise_for_status
        from huggingface_hub.utils import http_backoff  # type: ignore[attr-defined]

        now = int(1000 * time.time())
        changes = (
            {"type": "addFile", "path": key, "xetHash": digest, "mtime": now}
            for key, digest in zip(sources, self._send([*sources.values()]))
        )
        reply = http_backoff(
            "POST",
            f"{self._url}/batch",
            headers={**self._login, "Content-Type": "application/x-ndjson"},
            content="".join(f"{json.dumps(change)}\n" for change in changes),
            retry_on_status_codes=_RETRIED,
        )
        # Failed changes are listed in a 200 if there are others, and in a 422 if not.
        if reply.status_code in (200, 422) and (failed := reply.json().get("failed")):
            raise TransientError(f"The Hub did not take every file: {failed[0]}")
        hf_raise_for_status(reply)

    def _send(self, sources: list[bytes | Path]) -> list[str]:
        """Send contents to Xet, and return their hashes."""
        from hf_xet import SKIP_SHA256

        grant = self._valid_grant()
        try:
            with self._session.new_upload_commit(
                endpoint=grant["casUrl"],
                token=grant["accessToken"],
                token_expiry_unix_secs=grant["exp"],
                # A large upload may outlast the token.
                token_refresh_url=f"{self._url}/xet-write-token",
                token_refresh_headers=self._login,
            ) as commit:
                uploads = [
                    commit.start_upload_bytes(source, sha256=SKIP_SHA256)
                    if isinstance(source, bytes)
                    else commit.start_upload_file(str(source), sha256=SKIP_SHA256)
                    for source in sources
                ]
            return [upload.result().xet_info.hash for upload in uploads]
        except KeyboardInterrupt:
            # Or its threads would go on uploading. An aborted session is of no more use.
            self._session.sigint_abort()
            uploader.cache_clear()
            raise
        except Exception:
            self._grant = {"exp": 0}
            raise

    def _valid_grant(self) -> dict[str, Any]:
        from huggingface_hub import hf_raise_for_status
        from huggingface_hub.utils import http_backoff  # type: ignore[attr-defined]

        grant = self._grant
        if grant["exp"] < time.time() + _RENEW_SECONDS:
            reply = http_backoff("GET", f"{self._url}/xet-write-token", headers=self._login)
            hf_raise_for_status(reply)
            grant = self._grant = reply.json()
        return grant


@lru_cache(maxsize=8)
def uploader(endpoint: str, bucket: str, token: str) -> Uploader:
    """Return the uploader that all of this process's stores in a bucket share."""
    return Uploader(endpoint, bucket, token)
