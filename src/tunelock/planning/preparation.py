"""Runs the preparing steps for `plan`, and turns their results into findings.

`pipeline/prepare.py` runs the same steps for `run`, and stops at the first error. Here each step is
tried whatever became of the others, so that one plan shows every mistake.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from tunelock.checks.checklist import Checklist
from tunelock.errors import TunelockError
from tunelock.findings import Finding
from tunelock.pipeline.evaluating.suites import SuitesStep
from tunelock.pipeline.prepare import check_processes, rows_step, with_local_files
from tunelock.planning import step_findings
from tunelock.runs import events
from tunelock.runs.context import Context
from tunelock.runs.jobs import auto_processes, draft_job
from tunelock.runs.keys import run_inputs, shipped_rows
from tunelock.runs.staged import (
    Staged,
    StagedCheckpoint,
    StagedImage,
    StagedInputs,
    StagedModel,
    StagedRows,
)
from tunelock.source.entries import resolve_entry
from tunelock.staging.image import ImageStep, declared_requirements
from tunelock.staging.inputs import InputsStep
from tunelock.staging.lengths import LengthsStep, with_repairs
from tunelock.staging.model import ModelStep
from tunelock.staging.resume import ResumeStep
from tunelock.staging.source import SourceStep, staged_source
from tunelock.staging.step import Step, StepValue
from tunelock.store.records import Record
from tunelock.words import counted, format_bytes

Result = TypeVar("Result")

_KEYED = ("requirements", "source", "entry", "rewards", "data", "inputs", "model")


class Preparation:
    """The inputs that could be prepared so far."""

    def __init__(self, context: Context, checklist: Checklist) -> None:
        self._context = context
        self._checklist = checklist
        self.staged = Staged(nodes=context.backend.nodes)
        self.lengths: Record = {}
        self.results: dict[str, StepValue] = {}
        """Each step's result by the name of its check. A step that failed has none."""
        self._has_image_key = self._has_process_count = True

    @property
    def is_keyed(self) -> bool:
        """Whether all that a run's key covers is known."""
        return self._has_inputs and self._checklist.has("resume") and not self.awaits_teacher

    @property
    def awaits_teacher(self) -> bool:
        """Whether stand-ins take the place of answers that the teacher has yet to give."""
        return "planned" in self.staged.rows.teacher

    def run(self) -> None:
        if self._context.run:
            self._reuse(self._context.run.invocation().staged)
            return
        self._target()
        self._image()
        lock = self._context.lock
        if lock and (published := self.call("data", lambda: lock.stage(self._context))):
            self.staged = published.in_environment_of(self.staged)
            self._local_files()
            self._reuse(self.staged)
            return
        self._source()
        self._data()
        self._local_files()
        if self._context.options.resume_from:
            self._resume()
        self._evaluation()
        if self.awaits_teacher:
            unknown = "It depends on the teacher's answers, which a plan does not ask for."
            remedy = "`tunelock run --until data` gets them, and trains nothing."
            for check in (
                "lengths",
                *["evaluation"] * bool(self.staged.rows.profile["taught"].get("eval")),
            ):
                self._checklist.add(Finding(check, "could_not_check", unknown, remedy))

    def call(
        self,
        name: str,
        function: Callable[[], Result],
        passed: Callable[[Result], str | Sequence[Finding] | None] = lambda _: None,
        needs: Sequence[str] = (),
        warns_as: str | None = None,
    ) -> Result | None:
        """Make a call that `run` makes too. Its error and its warnings become findings.

        `passed` says what to report if it works: nothing, the text of an ok, or findings.
        """
        if not self._checklist.can_run([name], needs):
            return None
        emitted: list[events.Event] = []
        try:
            with events.listening(emitted.append, alone=True):
                result = function()
        except TunelockError as error:
            self._checklist.add_error(name, error)
            return None
        summary = passed(result) or ()
        findings = [
            step_findings.warning(warns_as or name, event.text, is_unchecked=event.is_unchecked)
            for event in emitted
            if isinstance(event, events.Message) and event.is_warning
        ]
        if isinstance(summary, str):
            findings = findings or [Finding(name, "ok", summary)]
        else:
            findings += summary
        for finding in findings:
            self._checklist.add(finding)
        return result

    @property
    def _has_inputs(self) -> bool:
        return self._checklist.has(*_KEYED) and self._has_image_key and self._has_process_count

    def _run_step(
        self,
        name: str,
        step: Callable[[], Step],
        passed: Callable[[Record], str | Sequence[Finding] | None],
        needs: Sequence[str] = (),
    ) -> Record:
        result = self.call(
            name,
            lambda: step().run(),
            lambda done: passed(done.value) if done.value else None,
            needs,
        )
        if result is None:
            return {}
        self.results[name] = result
        return result.value

    def _target(self) -> None:
        context = self._context
        count = self.call("target", lambda: auto_processes(context))
        self._has_process_count = count is not None
        self.staged = replace(self.staged, auto_processes=count or 1)
        self.call("target", lambda: check_processes(context))
        accepted = f"The {context.target.backend} backend accepts the target's settings."
        self.call(
            "target",
            lambda: context.backend.check(draft_job(context, count or 1)),
            lambda _: accepted if self._checklist.has("target") else None,
        )

    def _image(self) -> None:
        step = ImageStep(self._context)
        self.call(
            "requirements",
            lambda: declared_requirements(self._context),
            step_findings.of_requirements,
        )
        image = self._run_step("image", lambda: step, step_findings.of_image)
        if "image" not in self.results:
            # The run's key covers the image as declared, which needs no login and no registry.
            self._has_image_key = False
            with suppress(TunelockError), events.listening(lambda _: None, alone=True):
                image, self._has_image_key = step.unbuilt(), True
        self.staged = replace(self.staged, image=StagedImage.from_json(image))

    def _source(self) -> None:
        spec, step = self._context.spec, SourceStep(self._context)
        bundle = self.call("source", lambda: step.bundle)
        if spec.train.entry or spec.train.rewards:
            named = spec.train.entry or ", ".join(reward.name for reward in spec.train.rewards)
            self.call(
                "entry" if spec.train.entry else "rewards",
                lambda: resolve_entry(spec, step.bundle),
                lambda entry: step_findings.of_entry(entry, named, spec, step.bundle),
                ["source"],
            )
        if bundle is None or not self._checklist.has("entry", "rewards"):
            return
        size = format_bytes(sum(file.size for file in bundle.files.values()))
        hint = "See docs/topics/source.md."
        notes = [Finding("source", "warning", text, hint) for text in bundle.notes]
        shipped = notes or f"{counted(len(bundle.files), 'file')}, {size}."
        source = self._run_step("source", lambda: step, lambda _: shipped)
        self.staged = replace(self.staged, source=staged_source(source, bundle))

    def _data(self) -> None:
        context = self._context
        rows = self._run_step("data", lambda: rows_step(context), step_findings.of_rows)
        self.staged = replace(self.staged, rows=StagedRows.from_json(rows))
        if rows:
            self.call("data", lambda: shipped_rows(context.spec, self.staged))
        inputs = self._run_step("inputs", lambda: InputsStep(context), step_findings.of_inputs)
        model = self._run_step("model", lambda: ModelStep(context), step_findings.of_model)
        self.staged = replace(
            self.staged, inputs=StagedInputs.from_json(inputs), model=StagedModel.from_json(model)
        )
        if context.spec.train.method != "script":
            has_own_template = "chat_template_path" in context.spec.train.args
            self.lengths = self._run_step(
                "lengths",
                lambda: LengthsStep(context, self.staged),
                step_findings.of_lengths,
                ["data", "model", *(["source"] if has_own_template else [])],
            )
            self.staged = with_repairs(self.staged, self.lengths)

    def _local_files(self) -> None:
        if self._checklist.has("data", "inputs"):
            found = self.call("inputs", lambda: with_local_files(self._context, self.staged))
            self.staged = found or self.staged

    def _evaluation(self) -> None:
        spec = self._context.spec
        holds_out = spec.data and (spec.data.eval or spec.data.holdout)
        if holds_out or spec.evaluate.model_fields_set:
            suites = self._run_step(
                "evaluation",
                lambda: SuitesStep(self._context, self.staged),
                step_findings.of_suites,
                ["data"],
            )
            self.staged = replace(self.staged, evaluation=suites)

    def _resume(self) -> None:
        if not self._has_inputs:
            self._checklist.can_run(["resume"], [*_KEYED, "image", "target"])
            return
        resume = self._run_step(
            "resume",
            lambda: ResumeStep(self._context, run_inputs(self._context.spec, self.staged)),
            lambda found: f"It continues {found['checkpoint']} of {found['run']}.",
        )
        self.staged = replace(self.staged, resume=StagedCheckpoint.from_json(resume))

    def _reuse(self, staged: Staged) -> None:
        """Take the inputs of a stored or published run, as `run` would."""
        self.staged = staged
        stored = {"image": staged.image, "source": staged.source, "data": staged.rows}
        for name, value in (*stored.items(), ("inputs", staged.inputs), ("model", staged.model)):
            self.results[name] = StepValue("cached" if value else "skipped", value.to_json())
        lengths = self.call("lengths", LengthsStep(self._context, staged).cached)
        self.lengths = lengths.value if lengths else {}
        self._evaluation()
