"""The number of rows that a finished run was really trained on."""

from tunelock.chat import DEFAULT_MAX_LENGTH
from tunelock.hashing import digest_value
from tunelock.runs.references import identity
from tunelock.runs.run import Run
from tunelock.spec.train import RECIPES
from tunelock.store import paths
from tunelock.store.records import peek_record


def rows_trained_on(run: Run) -> int | None:
    """Return the training rows less those dropped or set aside, or None if that is not known."""
    invocation = run.invocation()
    train = invocation.spec.get("train", {})
    method = run.record["inputs"].get("method")
    attempt = run.training.latest_recorded()
    if method not in RECIPES or attempt is None or attempt.state != "succeeded":
        return None
    if (recorded := attempt.result.metrics.get("train_rows")) is not None:
        return int(recorded)

    # The recipes of the first release kept no count, but its lengths step did, under this key.
    staged, args = invocation.staged, train.get("args", {})
    given = staged.rows.counts["train"]
    length = args.get("max_length", DEFAULT_MAX_LENGTH)
    splits_rows = args.get("packing") and args.get("packing_strategy", "bfd") != "bfd"
    if method == "grpo" or not length or splits_rows or args.get("truncation_mode") == "keep_end":
        return given
    if False in (args.get("assistant_only_loss"), args.get("completion_only_loss")):
        return given
    inputs = [staged.rows.tree, identity(staged.model.reference), method, length]
    step = paths.step_result("lengths", digest_value(["lengths", inputs]))
    lengths = peek_record(run.store, step) or {}
    is_exact = lengths.get("measured") == given and "chat_template_path" not in args
    return given - int(lengths["lost"]) if is_exact else None
