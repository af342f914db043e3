"""Describes the preparing steps' results as findings. A returned text is the message of an ok."""

from tunelock.data.profile import Profile
from tunelock.data.tokens import TokenReport
from tunelock.findings import Finding, FindingState
from tunelock.source.bundle import Bundle
from tunelock.spec.root import Spec
from tunelock.store.records import Record
from tunelock.words import counted


def warning(check: str, text: str, *, is_unchecked: bool = False) -> Finding:
    """Return a step's warning as a finding."""
    state: FindingState = "could_not_check" if is_unchecked else "warning"
    return Finding(check, state, text, "Go on only if that is meant.")


def of_requirements(requirements: Record | None) -> str | None:
    if requirements is None:
        return None
    return f"{counted(len(requirements['text'].splitlines()), 'line')} that pip can read."


def of_image(image: Record) -> str | None:
    if "image" not in image:
        return None
    is_named = image["image"] == image["declared"].get("image")
    return f"{image['image']} exists." if is_named else "All that its build reads is there."


def of_entry(entry: Record, named: str, spec: Spec, bundle: Bundle) -> str | list[Finding]:
    if entry["kind"] == "recipe":
        return f"Found {named}."
    program = named.partition(":")[0].removeprefix("./")
    stem = program.replace(".", "/")
    ends = (program, f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py")
    if any(f"/{file}".endswith(f"/{end}") for file in bundle.files for end in ends):
        return f"Found {named}."
    maker = "train.setup" if spec.train.setup else "an installed package"
    problem = f"{named} is not in the source."
    return [Finding("entry", "could_not_check", problem, f"See that {maker} provides it.")]


def of_rows(rows: Record) -> list[Finding]:
    profile = Profile.model_validate(rows["profile"])
    counts = ", ".join(f"{count:,} {role}" for role, count in profile.rows.items())
    counts += " rows fit the method."
    counts += "".join(f" From {each}." for role in profile.sources.values() for each in role)
    of_overlap = [text for overlap in profile.overlap.values() for text in overlap.warnings]
    findings = [
        Finding("data", "warning", text, "`tunelock data` shows more.")
        for text in profile.warnings
        if text not in of_overlap
    ] or [Finding("data", "ok", counts)]
    overlaps = [
        Finding("overlap", "warning", text, "Take those rows out of the training data.")
        for text in of_overlap
    ]
    if profile.overlap and not any(each.exact or each.near for each in profile.overlap.values()):
        overlaps = [Finding("overlap", "ok", "No held-out prompt is trained on.")]
    return [*findings, *overlaps]


def of_suites(evaluation: Record) -> str | list[Finding]:
    metrics = dict.fromkeys(str(suite["metric"]) for suite in evaluation["suites"].values())
    warnings = [warning("evaluation", text) for text in evaluation["warnings"]]
    return warnings or f"The model can be evaluated by {', '.join(metrics)}."


def of_inputs(inputs: Record) -> str:
    return f"Found {', '.join(inputs['references'])}."


def of_model(model: Record) -> str:
    reference = model["reference"]
    commit = f" at {reference['commit'][:8]}" if "commit" in reference else ""
    return f"{reference['name']}{commit}."


def of_lengths(lengths: Record) -> str | list[Finding]:
    from tunelock.chat.sequences import repair_notes

    report = TokenReport.model_validate(lengths)
    if not report.measured:
        remedy = "Save the tokenizer anew with transformers, which writes that file."
        return [Finding("lengths", "could_not_check", text, remedy) for text in report.warnings]
    remedy = "Raise train.args.max_length, or shorten those rows."
    fits = (
        f"Nothing is cut: the longest of {counted(report.measured)} has "
        f"{counted(report.lengths.max, 'token')}."
    )
    warnings = [Finding("lengths", "warning", text, remedy) for text in report.warnings]
    return warnings or " ".join([fits, *repair_notes(report.repairs)])
