"""The command line, with a wait of 5 s in each of the three preparing steps, as for an upload."""

import time

from tunelock.cli import main
from tunelock.staging.image import ImageStep
from tunelock.staging.rows import RowsStep
from tunelock.staging.source import SourceStep


def after_waiting(compute):
    return lambda step: time.sleep(5) or compute(step)


for kind in (ImageStep, SourceStep, RowsStep):
    kind.compute = after_waiting(kind.compute)
main()
