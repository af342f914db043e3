"""Publishes a run: sends what its destination lacks, and leaves other people's files alone."""

import os
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tunelock.cleanup.retention import record_publication
from tunelock.errors import InputError, TransientError, TunelockError
from tunelock.file_locks import locked
from tunelock.hashing import digest_value
from tunelock.home import home, home_folder
from tunelock.publishing.destinations import Bucket, Change, Destination, Folder
from tunelock.publishing.eligibility import require_publishable
from tunelock.publishing.inventory import Inventory
from tunelock.publishing.release import Release
from tunelock.runs import events
from tunelock.runs.catalog import last_run_id, runs_in
from tunelock.runs.context import Context
from tunelock.runs.edited_files import warn_of_copy
from tunelock.runs.exports import Export
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.spec.problems import problems_of
from tunelock.spec.publishing import Publish, hub_repo
from tunelock.store.s3 import using_profile
from tunelock.words import counted, format_bytes


class Publication(BaseModel):
    """The result of one `publish`. `tunelock publish --json` prints the same fields."""

    run: str
    """The run's id."""
    url: str
    """Where it is published."""
    reference: str
    """What `tunelock run` takes to reproduce the run."""
    changed: bool
    """False if the destination already held this publication."""
    sent: list[str] = []
    """The files that were uploaded or copied."""
    removed: list[str] = []
    """The files of an earlier publication that this one lacks."""
    edited: dict[str, str] = {}
    """The replaced files that someone had changed, each with where their version is kept."""
    replaced: str | None = None
    """The other run that was published there before."""
    commit: str | None = None
    """On the Hub: the commit that holds the publication."""
    public: bool = False
    """On the Hub: whether the repository is public."""
    gate: str | None = None
    """`passed`, or None if the run has no gate."""


def publish_run(
    run: Run,
    to: str | os.PathLike[str] | None,
    exports_for: Callable[[Run, Publish], list[Export]],
    **given: bool,
) -> Publication:
    """Publish a run to `to`, or to where its spec says. `given` holds the flags of `Publish`."""
    folder = Path.cwd()
    invocation = run.invocation()
    if to is not None:
        wanted = {"to": to if isinstance(to, str) else str(Path(to).absolute()), **given}
    elif section := invocation.spec.get("publish"):
        wanted = {**section, **{name: True for name, is_set in given.items() if is_set}}
        folder = invocation.folder
    else:
        raise InputError(
            f"The spec of {run.id} has no 'publish'.",
            "Say where it goes: --to hf://owner/name, --to s3://bucket/path or --to ./folder.",
        )
    try:
        options = Publish.model_validate(wanted)
    except ValidationError as error:
        raise InputError(f"--to: {next(iter(problems_of(error, Publish))).message}") from None
    with using_profile(run.store.profile):
        # This comes first, since an export that has to be made again takes long.
        require_publishable(run)
        return publish_release(Release(run, options, exports_for(run, options)), options, folder)


def publish_release(release: Release, options: Publish, folder: Path) -> Publication:
    """Make the destination hold a release. A relative destination counts from `folder`."""
    run = release.run
    destination = _open_destination(options, folder, run.invocation().folder, run.store.url)
    with locked(home_folder("publishing") / f"{digest_value(destination.url)[:16]}.lock"):
        destination.check()
        inventory = Inventory(destination)
        differences, edited = inventory.differences(release.digests), {}
        send, remove = differences.send, differences.remove
        if send:
            release.warn_of_private_settings()
            with scratch_folder() as scratch:
                files = release.gather(send, scratch)
                for name in differences.edited:
                    if copy := destination.keep_copy(name, inventory.owned[name]):
                        edited[name] = copy
                        warn_of_copy(f"{name} in {destination.url}", copy)
                size = format_bytes(sum(file.stat().st_size for file in files.values()))
                events.note(f"Sending {counted(len(send), 'file')} ({size}) to {destination.url}.")
                message = f"Publish {run.id}"
                destination.apply(Change(files, release.digests, remove, inventory.owned, message))
    repo, earlier = hub_repo(options.to), inventory.earlier
    publication = Publication(
        run=run.id,
        url=destination.url,
        reference=f"hf://{repo}@{destination.commit}" if repo else destination.url,
        changed=bool(send),
        sent=send,
        removed=[name for name in remove if name not in send],
        edited=edited,
        replaced=earlier.run if earlier and earlier.run != run.id else None,
        commit=destination.commit,
        public=destination.is_public,
        gate="passed" if release.gates else None,
    )
    try:
        record_publication(run, publication.model_dump())
    except TunelockError as error:
        events.warn(f"`gc --keep` will not know that {run.id} is published. {error}")
    return publication


def is_published(release: Release, options: Publish, folder: Path) -> bool:
    """Return whether the destination already holds every file of a release."""
    destination = _open_destination(options, folder, folder, release.run.store.url)
    return not Inventory(destination).differences(release.digests).send


def check_destination(context: Context, *, rides_out_outage: bool = True) -> None:
    """Refuse a `publish` that is bound to fail, while nothing has been paid for."""
    if context.spec.publish is None:
        return
    if context.spec.publish.with_exports and not context.spec.export:
        raise InputError("publish.with_exports: the spec has no 'export'.", "Add one.")
    try:
        destination = _open_destination(
            context.spec.publish, context.folder, context.folder, context.store.url
        )
        destination.check()
        Inventory(destination).refuse_foreign_files({})
    except TransientError as error:
        if not rides_out_outage:
            raise
        events.warn(f"publish: the destination could not be checked. {error}")
    except InputError as error:
        raise error.prefixed("publish: ") from None


def check_ambiguous_name(run: Run, verb: str = "publish") -> None:
    """Refuse or warn when the user may have meant another run of this name than the newest."""
    others = {other.id for other in runs_in(run.store, run.name)} - {run.id}
    if (asked := last_run_id(run.name)) in others:
        raise InputError(
            f"'{run.name}' means its newest run, {run.id}, but your last `run` gave {asked}.",
            f"Give the id of the one to {verb}.",
        )
    if others:
        events.warn(
            f"'{run.name}' is taken to mean {run.id}, and has {counted(len(others), 'other run')}. "
            f"To {verb} another, give its id: `tunelock compare {run.name}` ranks them."
        )


def _open_destination(options: Publish, folder: Path, project: Path, store: str) -> Destination:
    if repo := hub_repo(options.to):
        from tunelock.publishing.hub import HubRepo

        return HubRepo(repo, public=options.public)
    if options.to.startswith("s3://"):
        return Bucket(options.to)
    root = (folder / os.path.expanduser(options.to)).resolve()  # noqa: PTH111 - takes "~nobody"
    if project.is_relative_to(root):
        raise InputError(
            f"{root} holds the project.", "Publish to a folder of its own, like ./model."
        )
    if root.is_relative_to(home()) or root.is_relative_to(store):
        raise InputError(
            f"{root} lies among tunelock's own files.", "Give an absolute path outside of them."
        )
    return Folder(root)
