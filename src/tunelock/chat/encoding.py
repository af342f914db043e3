"""Turns normalised rows into token ids and labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tunelock.chat.sequences import Rendered, Repair, Sequencer, require_context
from tunelock.chat.spans import TurnFinder, shared_length
from tunelock.chat.template import Message, Template, Tools
from tunelock.errors import InputError
from tunelock.hashing import digest_value

IGNORED = -100
# Enough of a prompt's last characters to find its last token.
_PROMPT_TAIL = 64


class Example(NamedTuple):
    """One training sequence. `labels` is `input_ids`, with `IGNORED` where there is no loss."""

    input_ids: list[int]
    labels: list[int]

    @property
    def first_supervised(self) -> int:
        """The index of the first token with a loss, or the length if there is none."""
        # Nothing predicts token 0, so a label there counts for nothing.
        indexes = (i for i, label in enumerate(self.labels) if i and label != IGNORED)
        return next(indexes, len(self.labels))

    def within(self, context: int) -> Example:
        """Of a row that is too long, keep the start of the answer and as much prompt as fits."""
        end = min(len(self.input_ids), max(context, self.first_supervised + context // 2))
        kept = slice(max(end - context, 0), end)
        return Example(self.input_ids[kept], self.labels[kept])


class Pair(NamedTuple):
    """One DPO pair, as the shared prompt's token ids and each side's own."""

    prompt_ids: list[int]
    chosen_ids: list[int]
    rejected_ids: list[int]

    @property
    def length(self) -> int:
        """The number of tokens in the prompt and the longer side."""
        return len(self.prompt_ids) + max(len(self.chosen_ids), len(self.rejected_ids))

    def is_dropped(self, max_length: int | None, *, keep_end: bool = False) -> bool:
        """Return whether the cut leaves nothing but the prompt."""
        return bool(max_length and not keep_end and len(self.prompt_ids) >= max_length)

    def require_difference(self, max_length: int | None, *, keep_end: bool = False) -> None:
        """Refuse a pair whose sides are the same tokens after the cut: it has no gradient."""
        kept = slice(-max_length, None) if max_length and keep_end else slice(max_length)
        chosen, rejected = self.prompt_ids + self.chosen_ids, self.prompt_ids + self.rejected_ids
        if chosen == rejected:
            raise InputError(
                "'chosen' and 'rejected' are the same tokens under the model's chat template, so "
                "the pair teaches nothing.",
                "Remove the row.",
            )
        if chosen[kept] == rejected[kept]:
            raise InputError(
                f"'chosen' and 'rejected' are identical once cut to `max_length` {max_length}, so "
                "the pair teaches nothing.",
                f"Raise train.args.max_length to {self.length} to fit both, or remove the row.",
            )


class Encoder:
    """Encodes rows with one tokenizer and one chat template."""

    def __init__(self, tokenizer: Any, template: Template) -> None:
        """Wrap a `tokenizers.Tokenizer`, turning off its padding, truncation and post-processor."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        wrapped, bare = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
        self._text_start: list[int] = wrapped.ids[: wrapped.ids.index(bare.ids[0])]
        # Post-processors trim whitespace from offsets, which would hide it from the spans.
        tokenizer.post_processor = None
        self._tokenizer = tokenizer
        self._added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        self._turns = TurnFinder(template, self._added)
        self._eos_token = template.special_tokens.get("eos_token", "")
        self.inlines_tools = False
        """Whether tools have had to be written into the messages."""
        self.repairs: set[Repair] = set()
        """The repairs that the rows encoded so far have needed."""

    @property
    def template(self) -> Template:
        """The template in use. It gains a place for tools or a system prompt as rows need one."""
        return self._turns.template

    @property
    def state(self) -> tuple[str, frozenset[Repair]]:
        """All that encoding a row can change."""
        return self.template.source, frozenset(self.repairs)

    @property
    def digest(self) -> str:
        """A hash of the tokenizer and of the template as it stands."""
        template = self.template
        return digest_value([self._tokenizer.to_str(), template.source, template.special_tokens])

    @property
    def stop_ids(self) -> list[int]:
        """The tokens that end an answer, the template's own first."""
        tokens = dict.fromkeys(filter(None, (*self._turns.stop_tokens, self._eos_token)))
        ids = (self._tokenizer.token_to_id(token) for token in tokens)
        return [token_id for token_id in ids if token_id is not None]

    @property
    def end_id(self) -> int | None:
        """The token that training puts at the end of an answer."""
        token = self._turns.end_token or self._eos_token
        token_id: int | None = self._tokenizer.token_to_id(token)
        return token_id

    def prompt(self, messages: Sequence[Message], tools: Tools = None) -> list[int]:
        """Encode a conversation up to where the next answer begins."""
        self._extend_template(messages, tools)
        text = self.template.render(messages, tools, prompt=True)
        require_context(self.template, messages, tools, text)
        return self._ids(text)

    def examples(self, row: Mapping[str, Any]) -> list[Example]:
        """Encode an SFT row: loss falls on all of a `text`, and on the answers in `messages`.

        A conversation gives several examples if the template rewrites its earlier answers.
        """
        if "messages" not in row:
            ids = self._ids(row["text"].removesuffix(self._eos_token) + self._eos_token)
            if ids[: len(self._text_start)] != self._text_start:
                ids = self._text_start + ids
            return [Example(ids, list(ids))]
        return [self._labelled(each) for each in self._sequences(row["messages"], row.get("tools"))]

    def pair(self, row: Mapping[str, Any]) -> Pair:
        """Encode a DPO row as the tokens that both sides start with, and the rest of each."""
        prompt = [{**m, "weight": 0} if m["role"] == "assistant" else m for m in row["prompt"]]
        sides = []
        for side in ("chosen", "rejected"):
            if not any(map(_is_trained, row[side])):
                raise InputError(f"'{side}' holds no assistant message.", "Add one.")
            *others, (text, spans) = self._sequences([*prompt, *row[side]], row.get("tools"))
            if others:
                raise InputError(
                    f"'{side}' holds several answers, and the model's chat template rewrites the "
                    "earlier ones.",
                    "Keep one answer, or name another template in train.args.chat_template_path.",
                )
            sides.append(self._labelled(Rendered(text[: spans[-1].end], spans)))
        split = shared_length(*(side.input_ids[: side.first_supervised] for side in sides))
        chosen, rejected = (side.input_ids for side in sides)
        return Pair(chosen[:split], chosen[split:], rejected[split:])

    def sides(self, row: Mapping[str, Any]) -> list[list[Example]]:
        """Encode what a likelihood metric scores: a row's answers, or each side of its pair."""
        if "rejected" not in row:
            return [self.examples(row)]
        prompt, *answers = self.pair(row)
        return [[Example(prompt + ids, [IGNORED] * len(prompt) + ids)] for ids in answers]

    def _sequences(self, messages: Sequence[Message], tools: Tools) -> list[Rendered]:
        answers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        if not answers:
            raise InputError("the conversation has no assistant message to learn from.", "Add one.")
        self._extend_template(messages, tools)
        # What follows the last answer teaches nothing, and makes templates treat it as history.
        sequencer = Sequencer(self._turns, messages[: answers[-1] + 1], tools)
        sequences = sequencer.sequences([i for i in answers if _is_trained(messages[i])])
        self.repairs |= sequencer.repairs
        return sequences

    def _extend_template(self, messages: Sequence[Message], tools: Tools) -> None:
        """Add tools or a system prompt to the template, if the row needs them and it has none."""
        if tools or any(m.get("tool_calls") or m["role"] == "tool" for m in messages):
            self.inlines_tools |= self.template.with_tools is not self.template
            self._use(self.template.with_tools)
        has_system = any(m["role"] == "system" and m.get("content") for m in messages)
        if has_system and self.template.with_system is not self.template:
            self._use(self.template.with_system)
            self.repairs.add(Repair.SYSTEM_PROMPT)

    def _use(self, template: Template) -> None:
        if template is not self.template:
            self._turns = TurnFinder(template, self._added)

    def _labelled(self, rendered: Rendered) -> Example:
        text, spans = rendered
        ids, offsets = self._tokens(text, [])
        # A token that joins the end of a prompt to the answer, such as "\n\n", would leave the
        # model untrained on the prompt as generation encodes it.
        token_ending_at = {end: token for token, (_, end) in zip(ids, offsets, strict=True)}
        cuts = [
            start
            for start, _ in spans
            if start
            and [token_ending_at.get(start)]
            != self._ids(text[max(start - _PROMPT_TAIL, 0) : start])[-1:]
        ]
        if cuts:
            ids, offsets = self._tokens(text, cuts)
            self.repairs.add(Repair.GENERATION_PROMPT)
        labels = [IGNORED] * len(ids)
        remaining = [span for span in reversed(spans) if span.start < span.end]
        for index, (start, end) in enumerate(offsets):
            while remaining and start >= remaining[-1].end:
                remaining.pop()
            if remaining and end > remaining[-1].start:
                labels[index] = ids[index]
        return Example(ids, labels)

    def _tokens(self, text: str, cuts: list[int]) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the ids and offsets of a text, with no token across one of the `cuts`."""
        ids, offsets = [], []
        for first, last in pairwise([0, *cuts, len(text)]):
            encoding = self._tokenizer.encode(text[first:last], add_special_tokens=False)
            ids += encoding.ids
            offsets += [(first + start, first + end) for start, end in encoding.offsets]
        return ids, offsets

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids


def _is_trained(message: Message) -> bool:
    return bool(message["role"] == "assistant" and message.get("weight") != 0)
