"""Goes through a spec's `stages`. Each is an ordinary run, whose model is the run before it.

A spec without stages is a chain of one: it is its own first stage, and has no next.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tunelock.errors import TunelockError
from tunelock.evaluation.suites import suites_of
from tunelock.home import home_folder
from tunelock.pipeline.preflight import enforce_checks
from tunelock.pipeline.prepare import require_training, stage_in_order
from tunelock.runs import events
from tunelock.runs.catalog import find_run
from tunelock.runs.context import Chain, Context
from tunelock.runs.report import RunReport
from tunelock.runs.run import Run
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.secrets import resolve_secrets
from tunelock.runs.staged import Staged
from tunelock.store.overlay import OverlayStore
from tunelock.store.s3 import using_profile

if TYPE_CHECKING:
    from tunelock.pipeline.endpoint_calls import Endpoints


def first_stage(context: Context) -> Context:
    """Return the context to begin with."""
    chain = context.chain
    return stage_after(chain, ()) if chain and chain.earlier is None else context


def next_stage(context: Context, report: RunReport) -> Context | None:
    """Return the stage after this one, or None if this is the last or has not passed yet."""
    has_passed = report.status == "succeeded" and report.steps["evaluate"] != "pending"
    if context.chain is None or context.is_last_stage or not (has_passed and report.run):
        return None
    earlier = (*(context.chain.earlier or ()), Run(context.store, report.run))
    return stage_after(context.chain, earlier)


def stage_after(chain: Chain, earlier: tuple[Run, ...]) -> Context:
    """Return the context of the stage that follows these finished runs."""
    stage = _with_own_options(chain, len(earlier))
    spec = stage.spec
    if earlier:
        spec = spec.model_copy(update={"model": f"run:{earlier[-1].id}"})
        is_last = len(earlier) == len(chain.stages) - 1
        if is_last and chain.spec.stages[-1].evaluate is None and suites_of(spec):
            base = spec.evaluate.base or _pinned_model(chain, earlier[0])
            evaluate = spec.evaluate.model_copy(update={"base": base})
            spec = spec.model_copy(update={"evaluate": evaluate})
    return replace(stage, spec=spec, chain=replace(chain, earlier=earlier))


def stand_in(chain: Chain, index: int) -> Context:
    """Return a stage whose model is not trained yet, with the spec's own model in its place.

    That has the same architecture and tokenizer, so the stage's rows and settings can be checked.
    """
    stage = chain.stages[index]
    options = replace(stage.options, fresh=False, resume_from=None, until=None)
    return replace(stage, options=options, chain=replace(chain, earlier=None), pins={})


def later_stages(context: Context) -> list[Context]:
    """Return a stand-in for each stage after this one."""
    chain = context.chain
    if chain is None or chain.earlier is None:
        return []
    return [stand_in(chain, n) for n in range(len(chain.earlier) + 1, len(chain.stages))]


def check_later_stages(context: Context, endpoints: "Endpoints | None") -> None:
    """Before a stage's job starts, raise any mistake that would stop a later stage.

    `endpoints` pays for the trial of their endpoints. It is None if no stage has any.
    """
    for later in () if context.options.automatic else later_stages(context):
        events.note(f"Checking the stage {later.stage_name}.")
        with staged_stand_in(later) as (stage, staged):
            resolve_secrets(stage.spec.secrets)
            enforce_checks(stage, staged)
            if endpoints:
                from tunelock.pipeline.endpoint_checks import check_endpoints

                check_endpoints(stage, staged, endpoints.of_stage(stage))


@contextmanager
def staged_stand_in(stage: Context) -> Iterator[tuple[Context, Staged]]:
    """Stage a stand-in's inputs, most of which the stage itself then finds in the store.

    Its steps are hidden, since they are not those of the current run. An error names the stage.
    """
    try:
        with (
            using_profile(stage.backend.aws_profile),
            events.listening(lambda _: None, alone=True),
            scratch_folder() as folder,
        ):
            require_training(stage)
            if stage.spec.data and stage.spec.data.teacher:
                # As in a plan: the teacher is paid only once the stages before have passed.
                overlay = OverlayStore(stage.store.url, stage.store, folder, home_folder("scratch"))
                stage = replace(stage, overlay=overlay)
            yield stage, stage_in_order(stage)
    except TunelockError as error:
        error.prefixed(f"Stage {stage.stage_name}: ")
        raise


def _with_own_options(chain: Chain, index: int) -> Context:
    """Return a stage with those of the command's flags that are meant for it."""
    stage, last = chain.stages[index], len(chain.stages) - 1
    options = stage.options
    if options.resume_from:
        names, resumed = [each.spec.name for each in chain.stages], find_run(options.resume_from)
        if index != (names.index(resumed.name) if resumed.name in names else last):
            options = replace(options, resume_from=None)
    # Were every stage started over, repeating a killed command would pay for the first ones twice.
    return replace(stage, options=replace(options, fresh=options.fresh and index == last))


def _pinned_model(chain: Chain, first: Run) -> str:
    """Return the spec's `model` as the first stage has resolved it."""
    reference, model = first.invocation().staged.model.reference, str(chain.spec.model)
    if "hub" in reference:
        return f"{reference['hub']}@{reference['commit']}"
    return f"run:{Path(reference['name']).name}" if model.startswith("run:") else model
