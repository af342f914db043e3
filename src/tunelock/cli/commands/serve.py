"""`tunelock serve`."""

import sys

from tunelock.cli.commands.ui import address_fields, address_lines
from tunelock.cli.options import Switch
from tunelock.cli.output import show, show_json
from tunelock.orchestrator.home_server import prepare_prefect
from tunelock.pipeline.loading import load_context


def serve(spec: str, /, *more: str, json: Switch = False) -> None:
    """Offer these specs in the Prefect UI, and run their flows and schedules until stopped.

    The flows are `train`, `evaluate`, `sweep`, `smoke` and `reconcile`.
    Stopping it ends no job and pauses no schedule.

    Parameters
    ----------
    spec
        A spec file, or an s3:// or git reference to one. It is read anew for each flow run.
    more
        Further specs.
    json
        Print one JSON object once it is ready.
    """
    contexts = [load_context(reference) for reference in (spec, *more)]
    prepare_prefect(quiet=False)
    from tunelock.flows.serving import serve_specs
    from tunelock.orchestrator.connection import api_errors, server

    with server() as found, api_errors(found):

        def announce(deployments: list[str]) -> None:
            if json:
                show_json({**address_fields(found), "deployments": deployments})
            else:
                show([f"Serving {', '.join(deployments)}", *address_lines(found)])
            sys.stdout.flush()

        serve_specs(contexts, announce)
