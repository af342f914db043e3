"""`tunelock gc`."""

from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter, validators

from tunelock.cleanup.garbage import WHOLE_RUN, Cleanup, Garbage, Spared, plan_cleanup
from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json, showing_messages
from tunelock.home import home
from tunelock.runs.catalog import find_run
from tunelock.runs.scratch import staging_file_lock
from tunelock.words import counted, format_bytes, table


def gc(
    *runs: str,
    keep: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    caches: Switch = False,
    yes: Annotated[Switch, Parameter(alias="-y")] = False,
    json: Switch = False,
) -> None:
    """List what can be freed: finished runs' checkpoints, and files that no run uses.

    Nothing is deleted without --yes, and no run unless you name it or give --keep.
    A script's newest checkpoint and the files that it did not deliver go only with its run.

    Parameters
    ----------
    runs
        Delete these runs, with their downloaded outputs, and nothing else.
    keep
        Delete all but this many of each name's newest runs. Its newest passing run, its best,
        published runs and runs started from another home stay.
    caches
        Also empty the caches of exports, environments, git commits and tokenizers.
    yes
        Delete what is listed.
    json
        Print one JSON object.
    """
    with showing_messages(), staging_file_lock(alone=True):
        cleanup = plan_cleanup([find_run(run) for run in runs], keep, caches)
        if not json:
            show(_listing(cleanup))
        for item in cleanup.garbage if yes else []:
            item.delete()
    total = sum(item.size for item in cleanup.garbage)
    if json:
        show_json({"deleted": yes, "bytes": total, **_fields(cleanup)})
    elif not cleanup.garbage:
        show(["There is nothing to free."])
    else:
        size = format_bytes(total)
        show([f"Freed {size}." if yes else f"This would free {size}. Add --yes to delete it."])


def _fields(cleanup: Cleanup) -> dict[str, object]:
    return {
        "stores": cleanup.stores,
        "items": [
            {
                "what": item.what,
                "run": item.run,
                "store": _store_url(item),
                "location": item.location,
                "bytes": item.size,
            }
            for item in cleanup.garbage
        ],
        "kept": [
            {"run": item.run, "store": _store_url(item), "location": item.location, "why": item.why}
            for item in cleanup.spared
        ],
    }


def _store_url(item: Garbage | Spared) -> str | None:
    return item.store.url if item.store else None


def _listing(cleanup: Cleanup) -> Iterator[str]:
    """Yield a section for each store, and one for the home's own files."""
    # An evaluation on another target has its checkpoints in that target's store.
    used = (item.store.url for item in cleanup.garbage if item.store)
    for url in [*dict.fromkeys([*cleanup.stores, *used]), None]:
        rows = list(_rows([item for item in cleanup.garbage if _store_url(item) == url]))
        rows += [("kept", item.run, item.why) for item in cleanup.spared if _store_url(item) == url]
        if rows:
            yield f"In the store {url}:" if url else f"In the home {home()}:"
            yield from (f"  {line}" for line in table(rows))
        elif url:
            yield f"In the store {url}: nothing to free"


def _rows(found: list[Garbage]) -> Iterator[tuple[str, str, str]]:
    """Yield one row for each run and kind of item. `--json` has every path."""
    groups: dict[tuple[str | None, str], list[Garbage]] = {}
    for item in found:
        groups.setdefault((item.run, item.what), []).append(item)
    for (run, what), items in groups.items():
        size, count = format_bytes(sum(item.size for item in items)), counted(len(items), "item")
        if run is None:
            yield size, what, items[0].location if len(items) == 1 else count
        elif what == WHOLE_RUN:
            yield size, run, "the whole run, with any model and checkpoints"
        else:
            yield size, run, f"{what} ({count})"
