"""`tunelock publish`."""

import shlex
from collections.abc import Iterator

from tunelock import api
from tunelock.cli.options import Switch
from tunelock.cli.output import show, showing_messages
from tunelock.publishing.publish import Publication
from tunelock.words import counted


def publish(
    run: str,
    /,
    *,
    to: str | None = None,
    public: Switch = False,
    with_inputs: Switch = False,
    with_exports: Switch = False,
    json: Switch = False,
) -> None:
    """Publish a model that has passed its gate, with a model card and a lock record.

    It is safe to repeat. `tunelock run` takes the lock, and reproduces the run.

    Parameters
    ----------
    run
        An id, a unique prefix, or a name for its newest run.
    to
        hf://owner/name, s3://bucket/path or ./folder. By default, the spec's `publish`.
    public
        Create the Hub repository as a public one, or accept one that is.
    with_inputs
        Also publish the rows, the source and a local base model.
    with_exports
        Also publish its exports, except any file that has failed its verdict.
    json
        Print one JSON object.
    """
    with showing_messages():
        publication = api.publish(
            run, to, public=public, with_inputs=with_inputs, with_exports=with_exports
        )
    if json:
        print(publication.model_dump_json())
    else:
        show(_lines(publication))


def _lines(publication: Publication) -> Iterator[str]:
    visibility = f" ({'public' if publication.public else 'private'})" if publication.commit else ""
    state = "published" if publication.changed else "already published"
    yield f"{publication.run}: {state} at {publication.url}{visibility}"
    if publication.replaced:
        removed = f", and removes {counted(len(publication.removed), 'file')} of it" * bool(
            publication.removed
        )
        yield f"It replaces {publication.replaced}{removed}."
    if publication.gate is None:
        yield "It has no gate, and its card says so."
    yield f"Reproduce it with: tunelock run {shlex.quote(publication.reference)}"
