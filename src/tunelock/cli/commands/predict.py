"""`tunelock predict`."""

from tunelock.cli.options import Switch
from tunelock.cli.output import show
from tunelock.cli.progress import showing_progress
from tunelock.pipeline import predicting
from tunelock.words import counted


def predict(
    model: str,
    file: str,
    /,
    *,
    out: str,
    column: str | None = None,
    map: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    system: str | None = None,
    max_new_tokens: int | None = None,
    checkpoint: int | None = None,
    target: str = "local",
    budget: float | None = None,
    json: Switch = False,
) -> None:
    """Write each row of a file again, with a model's `answer`. The same command resumes.

    Parameters
    ----------
    model
        A run, or any model: a published folder, a Hub id or an s3:// URI.
    file
        The rows, in any format that training reads.
    out
        The .jsonl, .csv or .json file to write.
    column
        The column that holds the prompt. By default, prompts are made as in training.
    map
        `file.py:function`, which changes each row first, as a source's `map` does. '' is none.
    encoding
        The encoding of a text file that is not UTF-8.
    sheet
        The sheet of a workbook that holds several tables.
    system
        A system prompt, in place of the spec's. An empty one gives none.
    max_new_tokens
        The longest generation. By default the run's evaluate.max_new_tokens, or else 1024, and 4096
        more for a model that thinks.
    checkpoint
        Use the run's checkpoint of this step.
    target
        Which target runs the model, wherever it was trained. A model with no run can use the
        targets in config.yaml.
    budget
        The most that the run may cost with this job, in US dollars.
    json
        Print one JSON object with the run, the file, and how many rows were written and capped.
    """
    with showing_progress():
        written = predicting.predict(
            model,
            file,
            out=out,
            column=column,
            map=map,
            encoding=encoding,
            sheet=sheet,
            system=system,
            max_new_tokens=max_new_tokens,
            checkpoint=checkpoint,
            target=target,
            budget=budget,
        )
    if json:
        print(written.model_dump_json())
    else:
        show([f"Wrote {counted(written.rows)} to {written.file}"])
