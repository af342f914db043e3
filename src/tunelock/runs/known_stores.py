"""The stores that this home has used, each with the names of the runs that were seen in it."""

import json
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tunelock.errors import InputError, suggest
from tunelock.hashing import digest_value
from tunelock.home import home, home_folder
from tunelock.store import Store, open_store
from tunelock.store.s3 import using_profile


@dataclass(frozen=True)
class KnownStore:
    url: str
    profile: str | None = None
    names: list[str] | None = None
    """None for the default store, and for one that was last reached by version 0.1.0."""

    @property
    def is_default(self) -> bool:
        return self.url == default_store_url()

    def open(self) -> Store:
        with using_profile(self.profile):
            return open_store(self.url)

    def may_hold(self, reference: str) -> bool:
        """Return whether a name, an id or a prefix of an id could mean a run in this store."""
        return self.names is None or any(
            name.startswith(reference) or reference.rpartition("-")[0] == name
            for name in self.names
        )

    def add_names(self, names: Iterable[str]) -> None:
        """Record the names that a listing of the store has shown."""
        updated = replace(self, names=sorted({*(self.names or ()), *names}))
        if updated != self:
            with suppress(OSError):
                updated.save()

    def save(self) -> None:
        if not self.is_default:
            draft = home_folder("stores") / f".{uuid.uuid4().hex}"
            draft.write_text(json.dumps(asdict(self)))
            draft.replace(_file(self.url))

    def forget(self) -> None:
        _file(self.url).unlink(missing_ok=True)


def default_store_url() -> str:
    """Return the store in this home, which no other machine uses."""
    return str(home() / "store")


def remembered_stores() -> list[KnownStore]:
    """Return the default store and every other that was used, without contacting any."""
    others = map(_read, sorted((home() / "stores").glob("[!.]*")))
    return [KnownStore(default_store_url()), *filter(None, others)]


def remember_store(store: Store, *names: str) -> None:
    """Have later commands look in a store, in which runs of these names are or will be."""
    known = _read(_file(store.url))
    seen = known.names if known else []
    updated = KnownStore(
        store.url, store.profile, None if seen is None else sorted({*seen, *names})
    )
    if updated != known:
        updated.save()


def find_store(text: str) -> KnownStore:
    """Return the remembered store at a URI or a folder."""
    url = text.rstrip("/") if "://" in text else str(Path(os.path.expanduser(text)).resolve())  # noqa: PTH111
    stores = {known.url: known for known in remembered_stores()}
    if found := stores.get(text) or stores.get(url):
        return found
    raise InputError(f"No store at {url} is remembered.", suggest(url, stores))


def _file(url: str) -> Path:
    return home() / "stores" / digest_value(url)[:16]


def _read(file: Path) -> KnownStore | None:
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(file.read_text())
        return KnownStore(known["url"], known["profile"], known.get("names"))
    return None
