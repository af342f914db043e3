"""`tunelock promote`."""

from collections.abc import Iterator

from tunelock import api
from tunelock.cli.options import Switch
from tunelock.cli.output import show, showing_messages
from tunelock.publishing.promotion import Promotion
from tunelock.runs.formatting import clock


def promote(run: str, alias: str, /, *, remove: Switch = False, json: Switch = False) -> None:
    """Give an alias to a run that has passed its gate, and show the alias's history.

    `NAME@ALIAS` then names the run in any command, and `run:NAME@ALIAS` as a model or a baseline.

    Parameters
    ----------
    run
        An id, a unique prefix, a name for its newest run, or NAME@ALIAS.
    alias
        A word such as production. It moves from any other run of the same name.
    remove
        Take the alias from the run. Its history is kept.
    json
        Print one JSON object.
    """
    with showing_messages():
        promotion = api.promote(run, alias, remove=remove)
    if json:
        print(promotion.model_dump_json())
    else:
        show(_lines(promotion, remove))


def _lines(promotion: Promotion, is_removed: bool) -> Iterator[str]:
    if is_removed:
        yield f"{promotion.alias} is removed"
    else:
        yield f"{promotion.alias} is {'now' if promotion.changed else 'already'} {promotion.run}"
        if promotion.gate is None:
            yield "It has no gate."
    yield "History:"
    yield from (f"  {clock(each.at)}  {each.run or 'removed'}" for each in promotion.history)
