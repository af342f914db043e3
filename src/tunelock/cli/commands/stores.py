"""`tunelock stores`."""

from dataclasses import asdict

from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, show_status, showing_messages
from tunelock.runs.catalog import forget_store
from tunelock.runs.known_stores import KnownStore, find_store, remembered_stores
from tunelock.words import listed, table

_NAMES_SHOWN = 5


def stores(*, forget: str | None = None, json: Switch = False) -> None:
    """List the stores in which commands look for runs, or forget one.

    Parameters
    ----------
    forget
        Stop looking in the store at this URI or folder. Nothing in it is deleted, and it is
        remembered again when a spec uses it.
    json
        Print one JSON object.
    """
    forgotten = None if forget is None else find_store(forget)
    if forgotten:
        with showing_messages():
            forget_store(forgotten)
    known = remembered_stores()
    if json:
        show_json({"stores": list(map(asdict, known)), "forgotten": forgotten and forgotten.url})
    elif forgotten:
        show_status(f"Forgot {forgotten.url}. Nothing in it was deleted.")
    else:
        show(table([("STORE", "NAMES"), *((store.url, _names(store)) for store in known)]))


def _names(store: KnownStore) -> str:
    if store.names is None:
        return "(the default store)" if store.is_default else "(not known)"
    return listed(store.names, _NAMES_SHOWN)
