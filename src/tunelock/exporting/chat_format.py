"""How a trained model is prompted, and whether a server prompts it in the same way."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer

from tunelock.chat.files import read_json
from tunelock.chat.loading import has_tokenizer, load_encoder
from tunelock.chat.spans import shared_length
from tunelock.chat.template import Template
from tunelock.errors import InputError
from tunelock.exporting.server import RefusedError, Server
from tunelock.runs.exports import Cause
from tunelock.store.records import Record

_QUESTION = [{"role": "user", "content": "What is 2 + 2?"}]
_CONVERSATION = [*_QUESTION, {"role": "assistant", "content": "4"}, *_QUESTION]
_SHOWN_BEFORE, _SHOWN_AFTER = 20, 40


class Mismatch(NamedTuple):
    """A way in which a server treats a model differently from its training."""

    cause: Cause | None
    """None if the file does not fail for it."""
    reason: str


class ChatFormat:
    """The tokenizer, chat template and stop tokens that a model was trained with."""

    def __init__(self, folder: Path, system: str | None) -> None:
        if not has_tokenizer(folder):
            raise InputError(
                "The model has no tokenizer.json, so a server's prompts cannot be checked.",
                "Have its program save the tokenizer beside it.",
            )
        self.system = system
        self.encoder = load_encoder(folder)
        self.template = self.encoder.template
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        declared = read_json(folder / "generation_config.json").get("eos_token_id")
        ids = [*self.encoder.stop_ids, *([declared] if type(declared) is int else declared or [])]
        self.stop_tokens = list(filter(None, map(self._tokenizer.id_to_token, dict.fromkeys(ids))))

    @property
    def bos(self) -> str:
        """The BOS token if the tokenizer adds it and prompts begin with it, and else nothing."""
        token = self.template.special_tokens.get("bos_token", "")
        is_added = self._tokenizer.encode("a").tokens[0] == token
        is_rendered = self.template.render(_QUESTION, prompt=True).startswith(token)
        return token if is_added and is_rendered else ""

    @property
    def gguf_template(self) -> str:
        """The template, with thinking fixed off if it was: llama-server turns it on by default."""
        thinking = _with_variables(self.template, enable_thinking=True)
        is_same = thinking.render(_QUESTION, prompt=True) == self.template.render(
            _QUESTION, prompt=True
        )
        return ("" if is_same else "{%- set enable_thinking = false -%}\n") + self.template.source

    def ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def mismatches(self, server: Server, held_out: Sequence[Record]) -> list[Mismatch]:
        """Compare a server's prompts with the training's, and see that it stops where that did."""
        opening = [{"role": "system", "content": self.system}] if self.system else []
        probes = ({"prompt": [*opening, *turns]} for turns in (_QUESTION, _CONVERSATION))
        found: dict[Cause | None, Mismatch] = {}
        for row in (*held_out, *probes):
            if mismatch := self._compare_prompts(server, row):
                found.setdefault(mismatch.cause, mismatch)
        end = self.encoder.end_id
        if end is not None and not server.stops_at(end):
            token = self._tokenizer.id_to_token(end)
            reason = f"llama-server does not stop at {token}, with which the model ends an answer"
            found["end_token"] = Mismatch("end_token", reason)
        return list(found.values())

    def _compare_prompts(self, server: Server, row: Record) -> Mismatch | None:
        try:
            served = server.render(row)
        except RefusedError as error:
            reason = f"the file's chat template refuses a prompt that the training's took ({error})"
            return Mismatch("template", reason)
        trained = self._render(row)
        # The server drops a template's BOS if its tokenizer adds one.
        bos = self.template.special_tokens.get("bos_token", "")
        texts = trained.removeprefix(bos), served.removeprefix(bos)
        if texts[0] != texts[1]:
            at = shared_length(*texts)
            ours, theirs = (t[max(at - _SHOWN_BEFORE, 0) : at + _SHOWN_AFTER] for t in texts)
            return Mismatch(
                "template",
                f"the file's chat template is not the training's. From character {at:,} on, "
                f"training rendered {ours!r} and llama-server renders {theirs!r}",
            )
        wanted, given = self.ids(trained), server.tokenize(served)
        if wanted == given:
            return None
        at = shared_length(wanted, given)
        tokens = ([self._tokenizer.id_to_token(i) for i in ids[at:][:3]] for ids in (wanted, given))
        ours, theirs = map(str, tokens)
        return Mismatch(
            None, f"llama-server splits a prompt into other tokens: {theirs} in place of {ours}"
        )

    def _render(self, row: Record) -> str:
        """Render a prompt as the evaluation did, but with today's date, as any server does."""
        try:
            # This gives the template a place for tools or a system prompt, if the row needs one.
            self.encoder.prompt(row["prompt"], row.get("tools"))
        except InputError as error:
            raise error.prefixed("A prompt cannot be rendered: ") from None
        today = datetime.now().strftime
        dated = _with_variables(
            self.encoder.template, strftime_now=today, date_string=today("%d %b %Y")
        )
        return dated.render(row["prompt"], row.get("tools"), prompt=True)


def _with_variables(template: Template, **variables: object) -> Template:
    return Template(template.source, {**template.special_tokens, **variables})  # type: ignore[dict-item]
