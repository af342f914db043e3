"""Has the generation in a training's job fail or stand still, once, after its first answers."""

from tests.support.waiting import until
from tunelock.job.artifacts.snapshots import list_snapshots
from tunelock.runs.follow_up import FollowUp

# Loaded into the recipe's process, which prints its progress after it has saved each batch.
_HOOK = """
import builtins, os, pathlib, sys, time

if "tunelock.recipes.generate" in sys.orig_argv:
    control, plain = pathlib.Path(os.environ["CONTROL"]), print

    def obeying(*words, **options):
        plain(*words, **options)
        if str(words[:1]).startswith("('answered 4/") and (control / "order").exists():
            order = (control / "order").read_text()
            (control / "order").unlink()
            if order == "fail":
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            while not (control / "release").exists():
                time.sleep(0.1)

    builtins.print = obeying
"""


def order_generation(project, order):
    """`order` is `fail`, or `hold` until `project.release()`."""
    (project.control / "sitecustomize.py").write_text(_HOOK)
    (project.control / "order").write_text(order)
    variables = {"CONTROL": str(project.control), "PYTHONPATH": str(project.control)}
    recovery = {"max_restarts": 0, "mirror_seconds": 0}
    return project.set({"train.env": variables, "evaluate.batch_size": 4, "recovery": recovery})


def await_saved_answers(run):
    def has_answers():
        follow_up = FollowUp.of(run.training)
        saved = list_snapshots(run.store, follow_up.work, "state") if follow_up else []
        return any(each.manifest.size for each in saved)

    until(has_answers, "the first answers")
