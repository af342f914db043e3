"""Scores the models' answers to a suite's held-out rows."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from tunelock.errors import InputError
from tunelock.evaluation import metrics
from tunelock.evaluation.classification import Labels
from tunelock.evaluation.items import Item
from tunelock.evaluation.json_answers import same_json
from tunelock.evaluation.scores import Answer, Scored, ToolCall
from tunelock.evaluation.suites import Suite
from tunelock.hashing import digest_value
from tunelock.pipeline.evaluating.staged import StagedSuite
from tunelock.runs.references import unpack_source
from tunelock.runs.scratch import scratch_folder
from tunelock.source.imports import bundle_path
from tunelock.store import Store
from tunelock.store.records import Record
from tunelock.words import counted

_TIED_MARGIN = 1e-6


class Scorer:
    """Turns the generation job's records into scored rows, by one suite's metric."""

    def __init__(
        self, store: Store, suite: Suite, staged: StagedSuite, items: Sequence[Item]
    ) -> None:
        self._store = store
        self._suite = suite
        self._staged = staged
        self._items = items
        self._metric = staged.metric
        self._text_metric = metrics.text_metric(self._metric, suite.settings.pattern)
        self.labels = Labels(staged.labels)

    def score(
        self,
        candidate: list[Record],
        baseline: list[Record] | None,
        reference: list[Record] | None = None,
    ) -> list[Scored]:
        """Score each model's records. `reference` holds those of the model before training."""
        # Both losses are divided by the tuned model's tokens, since tokenizers may differ.
        tokens = [max(each["sides"][0]["tokens"], 1) for each in candidate if "sides" in each]
        models = [
            self._from_losses(given, tokens, reference) if tokens else self._from_text(given)
            for given in (candidate, baseline)
            if given
        ]
        after, *before = self._with_bounds(models)
        overlapping, first_copies = set(self._staged.overlapping), dict[str, int]()
        conversations = {item.index: _prompt_key(item) for item in self._items}
        return [
            Scored(
                item.prompt,
                item.reference or item.row.get("text") or "",
                after[number],
                before[0][number] if before else None,
                overlaps=item.index in overlapping,
                repeats=first_copies.setdefault(self._identity(item), number) != number,
                tokens=tokens[number] if self._metric == metrics.LOSS else None,
                reference_calls=item.calls,
                cluster=conversations[item.index],
                row=item.index + 1,
            )
            for number, item in enumerate(self._items)
        ]

    def _identity(self, item: Item) -> str:
        """Return a hash that an item shares with its copies."""
        if self._metric == metrics.TOOL_CALL:
            return digest_value([item.prompt, item.row.get("tools"), item.turn])
        return digest_value(item.row)

    def _from_losses(
        self, given: list[Record], tokens: list[int], reference: list[Record] | None
    ) -> list[Answer]:
        sides = [each["sides"] for each in given]
        if self._metric == metrics.LOSS:
            return [Answer(side[0]["loss"] / n) for side, n in zip(sides, tokens, strict=True)]
        if reference is None:
            return [Answer(_prefers_chosen(*pair)) for pair in sides]
        pairs = zip(sides, reference, strict=True)
        if self._items[0].is_desirable is None:
            margins = [_log_odds(*pair) - _log_odds(*other["sides"]) for pair, other in pairs]
        else:
            # Against the median, chance is 50% even if all answers fall and most are undesirable.
            rewards = [other["sides"][0]["loss"] - own[0]["loss"] for own, other in pairs]
            middle = median(rewards)
            margins = [
                reward - middle if item.is_desirable else middle - reward
                for item, reward in zip(self._items, rewards, strict=True)
            ]
        # The reference model has no margin over itself, so it scores as a coin would.
        return [Answer(0.5 if abs(m) < _TIED_MARGIN else float(m > 0)) for m in margins]

    def _from_text(self, given: list[Record]) -> list[Answer]:
        given = list(map(self._with_calls_as_text, self._items, given))
        answers = [with_generation(Answer(0.0), each) for each in given]
        if self._metric == metrics.JUDGE:
            # Each row is a tie until the judge has been asked.
            return [replace(answer, score=0.5) for answer in answers]
        if self._metric == metrics.REWARD:
            scores = [each["reward"] for each in given]
        elif code := self._staged.code:
            scores = custom_scores(self._store, code, self._metric, self._items, answers)
        else:
            scores = list(map(self._built_in_score, self._items, answers, given))
        is_classifier = self._metric == metrics.CLASSIFICATION
        return [
            replace(
                answer,
                score=score or 0.0,
                unparsed=score is None,
                label=self.labels.named_by(answer.text or "") if is_classifier else None,
            )
            for answer, score in zip(answers, scores, strict=True)
        ]

    def _with_calls_as_text(self, item: Item, given: Record) -> Record:
        """Leave calls in the text for a row without tools, whose reference may spell one out."""
        has_tools = item.calls or item.row.get("tools") or self._metric == metrics.TOOL_CALL
        if has_tools or "text_with_calls" not in given:
            return given
        return {
            **given,
            "text": given["text_with_calls"],
            "tool_calls": [],
            "malformed_call": False,
        }

    def _built_in_score(self, item: Item, answer: Answer, given: Record) -> float | None:
        text, reference = answer.text or "", item.reference or ""
        if given.get("malformed_call"):
            return None
        if item.calls or answer.tool_calls:
            return float(_same_calls(answer.tool_calls, item.calls))
        if self._metric == metrics.TOOL_CALL:
            return 1.0 if text.strip() else None
        if self._metric == metrics.CLASSIFICATION:
            label = self.labels.named_by(text)
            return None if label is None else float(label == self.labels.named_by(reference))
        assert self._text_metric
        return self._text_metric.score(text, reference)

    def _with_bounds(self, models: list[list[Answer]]) -> list[list[Answer]]:
        """Give each cut answer the range of scores that it could still have reached."""
        every = [answer for answers in models for answer in answers]
        low, high = min(0, *(a.score for a in every)), max(1, *(a.score for a in every))
        unread = sum(answer.unparsed for answer in every)
        # An answer that cannot be read scores 0, which must not be a good score.
        if unread and (low < 0 or self._suite.lower_is_better(self._metric)):
            raise InputError(
                f"The metric {self._metric} returned None for {counted(unread, 'answer')}. That "
                "counts as 0, which is not its worst score.",
                "Have it return a penalty for what it cannot read.",
            )
        return [
            [
                replace(answer, bounds=(low, high)) if self._could_change(item, answer) else answer
                for item, answer in zip(self._items, answers, strict=True)
            ]
            for answers in models
        ]

    def _could_change(self, item: Item, answer: Answer) -> bool:
        """Return whether an answer was cut where more tokens could have changed its score."""
        text, reference = answer.text or "", item.reference or ""
        if not answer.capped or item.calls:
            return answer.capped
        if self._metric == metrics.CLASSIFICATION:
            return self.labels.could_become(text, reference)
        return not (self._text_metric and self._text_metric.is_settled(text, reference))


def custom_scores(
    store: Store, code: str, metric: str, items: Sequence[Item], answers: Sequence[Answer]
) -> list[float | None]:
    """Score the answers with the user's own function, from the copy in the tree `code`."""
    file, _, function = metric.rpartition(":")
    with scratch_folder() as folder:
        source = unpack_source(store, code, folder)
        given, scores = folder / "given.jsonl", folder / "scores.jsonl"
        with given.open("w") as lines:
            for number, (item, answer) in enumerate(zip(items, answers, strict=True), 1):
                about_row = {"reference": item.reference, "prompt": item.prompt, "row": item.row}
                parts = {"reasoning": answer.reasoning, "tool_calls": answer.tool_calls}
                case = {"number": number, "answer": answer.text, **about_row, **parts}
                print(json.dumps(case), file=lines)
        # -P keeps a file like the user's `json.py` from hiding the module that it is named for.
        program = [sys.executable, "-P", "-m", "tunelock.evaluation.custom_metric"]
        ended = subprocess.run(
            [*program, f"{bundle_path(file)}:{function}", given, scores],
            cwd=source,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        found = [] if ended.returncode else scores.read_text().splitlines()
    if len(found) != len(items):
        reason = ended.stderr.strip().rpartition("\n")[2] or f"exited with {ended.returncode}."
        raise InputError(f"The metric {metric} {reason}")
    return [json.loads(line) for line in found]


def with_generation(answer: Answer, given: Record) -> Answer:
    """Add what the generation job wrote for one prompt to an answer."""
    return replace(
        answer,
        text=given["text"],
        capped=given["capped"],
        reasoning=given.get("reasoning"),
        tool_calls=given.get("tool_calls") or [],
    )


def _prompt_key(item: Item) -> str | None:
    """Return what rows have in common if they give the model the same prompt and tools."""
    asked = [(str(t.get("content")).casefold().split(), t.get("tool_calls")) for t in item.prompt]
    return digest_value([asked, item.row.get("tools")])[:16] if asked else None


def _same_calls(given: list[ToolCall], wanted: list[ToolCall]) -> bool:
    """Return whether the calls have the same names and arguments. Parallel calls have no order."""
    left = [[call["name"], call["arguments"]] for call in given]
    for call in ([call["name"], call["arguments"]] for call in wanted):
        matches = [index for index, other in enumerate(left) if same_json(call, other)]
        if not matches:
            return False
        del left[matches[0]]
    return not left


def _prefers_chosen(chosen: Record, rejected: Record) -> float:
    """Return 1 if the chosen answer has the lower loss per token. Totals favour short answers."""
    return float(chosen["loss"] * rejected["tokens"] < rejected["loss"] * chosen["tokens"])


def _log_odds(chosen: Record, rejected: Record) -> float:
    """Return how much likelier the chosen answer is than the rejected one, in nats."""
    return float(rejected["loss"] - chosen["loss"])
