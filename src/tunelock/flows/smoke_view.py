"""Shows a smoke test's recent nights in the Prefect UI: a table and a chart for each target."""

from collections.abc import Mapping, Sequence

from tunelock.flows import markdown
from tunelock.flows.markdown import ignoring_errors
from tunelock.reports.smoke_chart import draw_nights
from tunelock.reports.smoke_history import HEADINGS, SmokeResult, table_rows

_LONGEST_WORD = 20
"""What the other five columns leave for the changes."""


def show_nights(name: str, nights: Mapping[str, Sequence[SmokeResult]]) -> None:
    """Create the artifact of each target's nights, of which the last is tonight."""
    blocks = []
    with ignoring_errors():
        for target, results in nights.items():
            blocks += [
                markdown.heading(target),
                markdown.text(results[-1].remarks),
                markdown.image(draw_nights(results), f"The recent nights on {target}"),
                markdown.table([HEADINGS, *table_rows(results)], _LONGEST_WORD),
            ]
        shown = [result.has_passed for results in nights.values() for result in results]
        markdown.show(name, "nights", *blocks, description=f"{sum(shown)} of {len(shown)} passed")
