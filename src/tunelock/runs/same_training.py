"""Finds the stored run that has trained what a spec asks for, although its key differs.

A key covers settings that cannot change the weights, such as `logging_steps`, and its form is fixed
for good. So before a new run is made, the stored runs are compared with it without those settings.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from tunelock.errors import TunelockError
from tunelock.hashing import digest_value
from tunelock.job.description import SMOKE_RUN_VARIABLE
from tunelock.runs.catalog import runs_in
from tunelock.runs.run import Run, newest_checkpoint
from tunelock.secret_detection import MASK, is_secret_name
from tunelock.spec.root import Spec
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.store.trees import in_parallel

_REPORTING_ARGS = {
    *("logging_steps", "logging_strategy", "logging_first_step", "disable_tqdm"),
    *("log_level", "log_level_replica", "log_on_each_node", "include_num_input_tokens_seen"),
    *("log_completions", "num_completions_to_print", "log_unique_prompts"),
    *("save_steps", "save_strategy", "save_total_limit"),
    *("report_to", "run_name", "project", "trackio_space_id"),
}
"""A recipe's options for logs, trackers and checkpoints. `keep_best` saves its best by itself."""

_TRACKER = r"(WANDB|MLFLOW|COMET|NEPTUNE|CLEARML|TRACKIO|SWANLAB|TENSORBOARD)_"
_RECIPE_VARIABLE = re.compile(rf"{_TRACKER}\w+")
# A script may take an input from a variable such as MLFLOW_MODEL_URI or WANDB_SWEEP_ID.
_SCRIPT_VARIABLE = re.compile(
    rf"{_TRACKER}(PROJECT(_NAME)?|ENTITY|WORKSPACE|(RUN_|EXPERIMENT_)?NAME|RUN_GROUP|JOB_TYPE|TAGS"
    r"|NOTES|MODE|DISABLED|SILENT|WATCH|LOG_MODEL|BASE_URL|TRACKING_(URI|USERNAME)|(LOGGING_)?DIR)"
)

_SECRET_PLACEHOLDER = re.compile(r"\{secrets\.\w+\}")

_trainings: dict[tuple[str, str, tuple[str, ...]], str] = {}
"""A cache of the stored runs' `training_key`. A sweep compares each of its runs with all."""


def without_logging(train: Record, method: str | None) -> Record:
    """Return a `train` section without the settings that cannot change the weights."""
    train, is_script = dict(train), method == "script"
    variable = _SCRIPT_VARIABLE if is_script else _RECIPE_VARIABLE
    train["env"] = {
        name: value
        for name, value in (train.get("env") or {}).items()
        # Version 0.1.0 took a token here that is listed under `secrets` today.
        if not (variable.fullmatch(name) or (value == MASK and is_secret_name(name)))
    }
    if not is_script:
        # An adapter can be merged afterwards, as an export.
        train.pop("merge", None)
        args = train.get("args") or {}
        # With `eval_steps` emptied, transformers validates as often as it logs.
        ignored = _REPORTING_ARGS - ({"logging_steps"} if not args.get("eval_steps", 1) else set())
        train["args"] = {name: value for name, value in args.items() if name not in ignored}
    return _without_empty(train, "env", "args")


def training_inputs(inputs: Record) -> Record:
    """Return those of a run's inputs that can change its weights."""
    given = inputs.get("train", {})
    train = without_logging(given, inputs.get("method"))
    # A file that only a tracker's variable names, such as its database, is no input either.
    all_variables, kept = json.dumps(given.get("env", {})), json.dumps(train)
    files = {
        path: content
        for path, content in inputs.get("files", {}).items()
        if (quoted := json.dumps(path)[1:-1]) in kept or quoted not in all_variables
    }
    return _without_empty({**inputs, "train": train, "files": files})


def training_key(inputs: Record) -> str:
    """Hash `training_inputs`. Unlike `==`, this tells 1 from 1.0 and true, as a program may."""
    return digest_value(training_inputs(inputs))


def accepted_keys(spec: Spec, inputs: Record) -> set[str]:
    """Return each `training_key` with which a stored run has trained what the spec asks for."""
    # Where a spec has `{secrets.NAME}`, a record of version 0.1.0 has the masked value.
    masked = json.loads(_SECRET_PLACEHOLDER.sub(MASK, json.dumps(inputs)))
    forms = (form for each in (inputs, masked) for form in (each, _as_first_keyed(spec, each)))
    return set(map(training_key, forms))


def without(inputs: Record, *names: str) -> Record:
    """Return a run's inputs without those of these names."""
    return {name: value for name, value in inputs.items() if name not in names}


def similar_runs(
    store: Store,
    spec: Spec,
    inputs: Record,
    ignored: tuple[str, ...] = (),
    is_usable: Callable[[Run], bool] = lambda _: True,
) -> list[Run]:
    """Return the runs with these training inputs, apart from the `ignored` ones, oldest first.

    They are the usable runs of the spec's name or, if it has none, those of any other name that
    have work to share.
    """
    runs, accepted = runs_in(store), accepted_keys(spec, without(inputs, *ignored))

    def among(candidates: list[Run]) -> list[Run]:
        keys = in_parallel(lambda run: _training_of(run, ignored), candidates)
        return [run for run, key in zip(candidates, keys, strict=True) if key in accepted]

    found = list(filter(is_usable, among([run for run in runs if run.name == spec.name])))
    # A smoke test has a name for each target, and must train on each.
    if not found and SMOKE_RUN_VARIABLE not in spec.train.env:
        found = list(filter(_has_work, among([run for run in runs if run.name != spec.name])))
    return sorted(found, key=lambda run: run.created_at)


def find_same_training(store: Store, spec: Spec, inputs: Record) -> Run | None:
    """Return the run with these training inputs: one of the spec's name, or else of another."""
    wanted = training_key(inputs)
    found = similar_runs(
        store, spec, inputs, is_usable=lambda run: _training_of(run) == wanted or _has_work(run)
    )
    # A run that `--fresh` has started replaces those of its key, also while it is unfinished.
    latest = {(run.name, run.record.get("key")): run for run in found}
    first_key = digest_value(_as_first_keyed(spec, inputs))
    return max(
        latest.values(),
        key=lambda run: (
            run.name == spec.name and run.record.get("key") == first_key,
            _has_result(run),
            run.created_at,
        ),
        default=None,
    )


def _as_first_keyed(spec: Spec, inputs: Record) -> Record:
    """Return the inputs with one process, if the spec leaves `processes` out.

    That was once the default, and a better default must retrain nothing.
    """
    if "processes" in spec.train.model_fields_set:
        return inputs
    return _without_empty({**inputs, "train": without(inputs.get("train", {}), "processes")})


def _without_empty(values: Record, *names: str) -> Record:
    """Drop the empty values, or only those of these names, as a run's inputs do."""
    return {name: value for name, value in values.items() if value or name not in (names or values)}


def _training_of(run: Run, ignored: tuple[str, ...] = ()) -> str | None:
    """Return a run's `training_key`, or None if its record cannot be used."""
    at = run.store.url, run.id, ignored
    if at not in _trainings and (record := run.find_record()):
        _trainings[at] = training_key(without(record["inputs"], *ignored))
    return _trainings.get(at)


def _has_result(run: Run) -> bool:
    last = run.training.latest_recorded()
    return last is not None and last.state == "succeeded"


def _has_work(run: Run) -> bool:
    """Return whether a run has a result, a live job or a checkpoint."""
    if _has_result(run) or newest_checkpoint(run):
        return True
    with suppress(TunelockError):
        return bool((last := run.training.latest()) and last.is_live)
    return False
