"""Runs a spec's `stages` inside the `train` flow, each as a subflow."""

from collections.abc import Callable

from tunelock.errors import StoppedError, TunelockError
from tunelock.flows import cancelling, ownership
from tunelock.flows.parameters import masked_flow
from tunelock.flows.states import to_flow_state
from tunelock.pipeline.advance import run_stages
from tunelock.runs.context import Context
from tunelock.runs.report import RunFailed, RunReport, error_fields, status_of


def run_as_subflows(context: Context, run_steps: Callable[[Context], RunReport]) -> RunReport:
    """Run `run_steps` for each stage until one does not pass, and return the last report."""

    def run_stage(stage: Context) -> RunReport:
        # The context is no parameter: Prefect would store it. A reload could meet an edited spec.
        @masked_flow(name="train stage", flow_run_name=stage.spec.name, persist_result=False)
        @to_flow_state
        def train_stage(name: str | None) -> RunReport:
            """Train and evaluate one stage of a spec."""
            return run_steps(stage)

        if cancelling.is_cancelling():
            raise StoppedError("The flow run was cancelled.")
        return train_stage(stage.stage_name)

    try:
        with ownership.owned():
            return run_stages(context, run_stage)
    except RunFailed:
        raise
    except TunelockError as error:
        # Without a report of its own, the caller would get that of the stage which has passed.
        raise RunFailed(RunReport(status=status_of(error), **error_fields(error))) from error
