"""The cache of an endpoint's replies: one record in the store for each distinct request."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from tunelock.endpoints.client import Endpoint, Reply
from tunelock.hashing import digest_value
from tunelock.store import Store, paths
from tunelock.store.records import Record, encode_record, peek_record
from tunelock.store.trees import in_parallel


class ReplyCache:
    """Reads replies from all of `prefixes`, and writes new ones below the first."""

    def __init__(
        self, store: Store, endpoint: Endpoint, prefixes: Sequence[str] = (paths.REPLIES,)
    ) -> None:
        self._store = store
        self._settings = endpoint.settings
        # Two servers may well give their models one name, so the address counts too.
        server = digest_value([endpoint.url.rstrip("/"), endpoint.model])[:16]
        self._folders = [f"{prefix}/{server}" for prefix in prefixes]
        self._listed: dict[str, str] | None = None

    def key(self, request: Record) -> str:
        return digest_value({**self._settings, **request})

    def read(self, keys: Iterable[str]) -> dict[str, Reply]:
        """Return the replies that are stored. A damaged one counts as absent."""
        stored = self._paths()
        wanted = [key for key in keys if key in stored]
        records = in_parallel(lambda key: peek_record(self._store, stored[key]), wanted)
        return {key: Reply(**r["reply"]) for key, r in zip(wanted, records, strict=True) if r}

    def find(self, requests: Sequence[Record]) -> list[Reply | None]:
        """Return each request's stored reply, or None."""
        keys = list(map(self.key, requests))
        return list(map(self.read(set(keys)).get, keys))

    def write(self, replies: Mapping[str, Reply]) -> None:
        places = {key: f"{self._folders[0]}/{key}.json" for key in replies}
        objects = [(places[k], encode_record({"reply": asdict(r)})) for k, r in replies.items()]
        size = self._store.files_per_upload
        batches = [dict(objects[at : at + size]) for at in range(0, len(objects), size)]
        in_parallel(self._store.write_many, batches)
        self._paths().update(places)

    def _paths(self) -> dict[str, str]:
        """Return each stored reply's path by its key. One listing spares a read for each miss."""
        if self._listed is None:
            self._listed = {
                name.removesuffix(".json"): f"{folder}/{name}"
                for folder in reversed(self._folders)
                for name in self._store.children(folder)
            }
        return self._listed
