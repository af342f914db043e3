"""Evaluates a GGUF file as `llama-server` serves it: on the run's suites, and by its gate."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tunelock.chat.encoding import Example
from tunelock.evaluation.aggregation import combine_verdicts, compute_verdict
from tunelock.evaluation.verdict import Verdict
from tunelock.exporting.chat_format import ChatFormat
from tunelock.exporting.files import EXPORT_VERSION
from tunelock.exporting.llama_cpp import SERVER, LlamaCpp
from tunelock.exporting.programs import run_recipe
from tunelock.exporting.server import Server, serving
from tunelock.hashing import digest_file, digest_value
from tunelock.home import hash_cache
from tunelock.job.description import Job
from tunelock.pipeline.evaluating.answers import AnswerCache
from tunelock.pipeline.evaluating.generated import Candidate, can_be_served
from tunelock.pipeline.evaluating.generation import GenerationRequest
from tunelock.pipeline.evaluating.rows import held_out_items
from tunelock.pipeline.evaluating.step import EvaluateStep
from tunelock.pipeline.results import IdentifiedRun
from tunelock.runs import events
from tunelock.runs.exports import Cause, Quantization
from tunelock.runs.references import unpack_source
from tunelock.runs.scratch import scratch_folder
from tunelock.runs.verdicts import read_scores
from tunelock.store import Store, paths
from tunelock.store.records import Record, peek_record, write_record
from tunelock.words import counted

_COMPARED_PROMPTS = 200
_LEAST_CONTEXT = 256
_NOT_APPLIED = "cannot be applied to a served file. Remove that gate to ship the file untested"


class _ServedAnswers:
    """Takes the place of an `AnswerCache`, and has a file answer for the trained model."""

    def __init__(
        self, others: AnswerCache, store: Store, model: Record, file: "ServedFile"
    ) -> None:
        self._others, self._store, self._model, self._file = others, store, model, file

    def obtain(
        self,
        requests: Sequence[GenerationRequest],
        job_for: Callable[[list[GenerationRequest]], Job],
    ) -> dict[str, list[Record]] | None:
        # These are the run's own requests, so their answers are cached.
        with events.listening(lambda _: None, alone=True):
            given = self._others.obtain(requests, job_for)
        own = {each.key: each for each in requests if each.model == self._model}
        return given and {**given, **{key: self._answers(each) for key, each in own.items()}}

    def _answers(self, request: GenerationRequest) -> list[Record]:
        if request.is_optional:
            return [{"skipped": "These answers would only be shown, and not scored."}]
        path = paths.step_result("serve", digest_value([request.key, self._file.key]))
        if (record := peek_record(self._store, path)) is None:
            assert request.prompts is not None
            rows = [json.loads(line) for line in request.prompts.read_bytes().splitlines()]
            record = {"answers": self._file.answer(rows, request.options or {})}
            write_record(self._store, path, record)
        self._file.errors += [each["error"] for each in record["answers"] if "error" in each]
        return list(record["answers"])


class ServedFile:
    """A GGUF file that is meant to behave like a trained model."""

    def __init__(self, path: Path, llama: LlamaCpp, chat: ChatFormat, store: Store) -> None:
        self.path, self.chat = path, chat
        self.program = llama.tool(SERVER)
        self.key = [EXPORT_VERSION, digest_file(path, hash_cache()), llama.digest(SERVER)]
        self.errors: list[str] = []
        """The errors that the server has given in place of answers."""
        self._store = store
        self._end_token = chat.encoder.stop_ids[0]

    def answer(self, rows: list[Record], options: Record) -> list[Record]:
        """Return the records that a generation job with these options would write."""
        events.note(f"llama-server is answering {counted(len(rows))} from {self.path.name}.")
        if options.get("likelihood"):
            return self._losses([self.chat.encoder.sides(row) for row in rows])
        longest = max(len(self.chat.encoder.prompt(r["prompt"], r.get("tools"))) for r in rows)
        room = options["max_new_tokens"] + (options.get("thinking_tokens") or 0)
        with serving(self.program, self.path, longest + room + _LEAST_CONTEXT) as server:
            answers = server.map(lambda row, slot: server.answer(row, options, slot), rows)
        return self._with_rewards(rows, answers, options) if options.get("rewards") else answers

    def _losses(self, rows: list[list[list[Example]]]) -> list[Record]:
        longest = max(len(each.input_ids) for row in rows for side in row for each in side)
        with serving(self.program, self.path, longest + _LEAST_CONTEXT) as server:
            return server.map(
                lambda row, slot: {"sides": [self._loss(server, side, slot) for side in row]}, rows
            )

    def _loss(self, server: Server, side: list[Example], slot: int) -> Record:
        parts = [server.loss(example, self._end_token, slot) for example in side]
        return {key: sum(part[key] for part in parts) for key in ("loss", "tokens")}

    def _with_rewards(
        self, rows: list[Record], answers: list[Record], options: Record
    ) -> list[Record]:
        given = [
            {**answer, "row": row["row"], "ids": self.chat.ids(answer["text"])}
            for row, answer in zip(rows, answers, strict=True)
        ]
        with scratch_folder() as folder:
            source = options.get("code") and unpack_source(self._store, options["code"], folder)
            totals = folder / "totals.json"
            config = {**options, "answers": given, "totals": str(totals)}
            run_recipe("held_out_rewards", config, source or folder)
            rewards = json.loads(totals.read_text())
        return [{**each, "reward": total} for each, total in zip(answers, rewards, strict=True)]


class ServedEvaluation(EvaluateStep):
    """A run's evaluation with a file's answers. Only those are cached, and not its verdict."""

    def __init__(self, run: IdentifiedRun, candidate: Candidate, trained: Verdict | None) -> None:
        """`trained` is the run's own verdict."""
        super().__init__(run.context, run.staged.evaluation, run.job, lambda: candidate)
        self._trained = {suite.suite: suite for suite in trained.all_suites} if trained else {}
        self._run_answers = self._answers
        self._suites = [
            suite
            for suite in self._suites
            if can_be_served(self.spec, suite, self._staged[suite.name].metric)
        ]
        self.unchecked = sorted(self._trained.keys() - {suite.name for suite in self._suites})

    def evaluate(self, name: str, file: ServedFile) -> Quantization:
        """Return whether a file is prompted, stops and scores as the trained model did."""
        with serving(file.program, file.path, _LEAST_CONTEXT) as server:
            mismatches = file.chat.mismatches(server, self._prompts())
        failures: list[tuple[Cause, str]] = [(cause, why) for cause, why in mismatches if cause]
        warnings = [why for cause, why in mismatches if not cause]
        verdict = self._verdict(file) if self._suites else None
        failures += [("gate", reason) for reason in (verdict.reasons if verdict else [])]
        failures += [
            ("unchecked", f"the gate of the suite '{suite}' {_NOT_APPLIED}")
            for suite in self.unchecked
            if self._trained[suite].gate
        ]
        if file.errors:
            count = counted(len(file.errors), "answer")
            warnings.append(f"llama-server gave an error in place of {count}: {file.errors[0]}")
        return Quantization(
            name=name,
            file=str(file.path),
            size=file.path.stat().st_size,
            passed=not failures,
            cause=failures[0][0] if failures else None,
            reasons=[reason for _, reason in failures],
            warnings=warnings,
            evaluation=verdict,
            against_trained=verdict and combine_verdicts([*map(self._paired, verdict.all_suites)]),
        )

    def _prompts(self) -> list[Record]:
        trees = dict.fromkeys(self._staged[suite.name].rows for suite in self._suites)
        return [
            {"prompt": item.prompt, "tools": item.row.get("tools")}
            for tree in trees
            for item in held_out_items(self.store, tree)[:_COMPARED_PROMPTS]
            if item.prompt
        ]

    def _verdict(self, file: ServedFile) -> Verdict:
        model = self._candidate.model
        self._answers = _ServedAnswers(self._run_answers, self.store, model, file)  # type: ignore[assignment]
        return Verdict.model_validate(self.compute())

    def _paired(self, served: Verdict) -> Verdict:
        """Compare a suite's scores with the trained model's, row by row."""
        both = (read_scores(self.store, each) for each in (served, self._trained[served.suite]))
        rows = [replace(row, baseline=other.candidate) for row, other in zip(*both, strict=True)]
        verdict = compute_verdict(served.metric, rows, served.lower_is_better)
        return verdict.model_copy(update={"suite": served.suite, "against": "the trained model"})
