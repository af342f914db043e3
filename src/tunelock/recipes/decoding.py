"""Decodes prompts greedily with a transformers model, in batches that are refilled as rows end."""

from __future__ import annotations

import gc
import inspect
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import DynamicCache, DynamicLayer, GenerationConfig
from transformers.cache_utils import DynamicSlidingWindowLayer

from tunelock.chat.spans import shared_length
from tunelock.recipes.attention import Batch, Tokens
from tunelock.recipes.models import unadapted

_MOST_ROWS = 128
_TOKENS_ON_A_GPU = 2**18
# Lower, since a process that runs out of RAM is killed and cannot try again with less.
_TOKENS_IN_RAM = 2**14
_PROMPT_TOKENS_AT_ONCE = 2048
_SHORTEST_ROUND = 256

HasStopped = Callable[[int, Tokens], bool]
"""Given a request's index and its answer so far, says whether the answer is complete."""


@dataclass(frozen=True)
class Request:
    prompt: Tokens
    limit: int
    """The most tokens to generate."""


@dataclass
class _Row:
    index: int
    request: Request
    answer: Tokens = field(default_factory=list)

    @property
    def ids(self) -> Tokens:
        return self.request.prompt + self.answer

    @property
    def length(self) -> int:
        return len(self.request.prompt) + len(self.answer)


class Decoder:
    """Decodes with one model. When a GPU runs out of memory, it goes on with half of the batch."""

    def __init__(
        self,
        model: Any,
        stop_ids: Collection[int],
        on_token: Callable[[], None],
        batch_size: int | None = None,
    ) -> None:
        self._model = model
        self._stop_ids = list(stop_ids)
        self._on_token = on_token
        self._most_rows = batch_size or _MOST_ROWS
        self._room = _TOKENS_ON_A_GPU if model.device.type == "cuda" else _TOKENS_IN_RAM
        """Rows join a batch while it has fewer tokens than this. It may then grow to twice that."""
        self._held = 0
        """The tokens of the latest batch."""
        self._is_paged = _has_plain_attention(unadapted(model)) and self._batches_agree()

    def decode(
        self, requests: Mapping[int, Request], has_stopped: HasStopped
    ) -> Iterator[tuple[int, Tokens]]:
        """Continue each prompt up to a stop token, until `has_stopped`, or to its limit.

        Yield each answer with its request's index, in the order in which they end.
        """

        def is_done(row: _Row) -> bool:
            is_cut = len(row.answer) == row.request.limit
            return is_cut or row.answer[-1] in self._stop_ids or has_stopped(row.index, row.answer)

        # Longest first, so that a prompt that can never fit fails at once.
        rows = sorted((_Row(*each) for each in requests.items()), key=lambda row: -row.length)
        waiting, run = deque(rows), self._run_paged if self._is_paged else self._run_round
        while waiting:
            active: list[_Row] = []
            try:
                yield from ((row.index, row.answer) for row in run(waiting, active, is_done))
                continue
            except torch.OutOfMemoryError:
                if len(active) == 1:
                    raise
            print(f"{len(active)} rows do not fit on the GPU, so the batch is halved.", flush=True)
            self._room = min(self._room, self._held) // 2
            waiting.extendleft(reversed(active))
            free_memory()

    def _run_paged(
        self, waiting: deque[_Row], active: list[_Row], is_done: Callable[[_Row], bool]
    ) -> Iterator[_Row]:
        """Decode all waiting rows. One joins the batch as soon as there is room."""
        shared = shared_length(*(row.request.prompt[:-1] for row in waiting))
        batch = Batch(self._model, waiting[0].request.prompt[:shared])
        with batch.attending():
            while waiting or active:
                tokens, joining, added = [row.answer[-1] for row in active], [], 0
                while waiting and len(active) < self._most_rows and added < _PROMPT_TOKENS_AT_ONCE:
                    if active and batch.tokens + added + waiting[0].length - shared > self._room:
                        break
                    active.append(waiting.popleft())
                    joining.append(active[-1].ids[shared:])
                    added += len(joining[-1])
                self._held = batch.tokens + added
                chosen = batch.step(tokens, joining).argmax(-1).tolist()
                self._on_token()
                for row, token in zip(active, chosen, strict=True):
                    row.answer.append(token)
                done = [position for position, row in enumerate(active) if is_done(row)]
                yield from [active.pop(position) for position in reversed(done)]
                batch.drop(done)
                while len(active) > 1 and batch.tokens > 2 * self._room:
                    waiting.appendleft(active.pop())
                    batch.drop([len(active)])

    def _run_round(
        self, waiting: deque[_Row], active: list[_Row], is_done: Callable[[_Row], bool]
    ) -> Iterator[_Row]:
        """Extend one batch with transformers' `generate`, which cannot refill it.

        A round at most doubles the rows. Those that go on are read again with the next batch.
        """
        width = 0
        while waiting and len(active) < self._most_rows:
            wider = max(width, waiting[0].length)
            if active and (len(active) + 1) * wider > self._room:
                break
            width = wider
            active.append(waiting.popleft())
        self._held = len(active) * width
        left = [row.request.limit - len(row.answer) for row in active]
        # A finished row is fed padding, for which a table of positions may be too short.
        steps = max(left) if _rope_of(self._model) else min(left)
        finished = self._generate(active, min(steps, max(width, _SHORTEST_ROUND)), is_done)
        waiting.extendleft(reversed([row for row in active if row.index not in finished]))
        yield from (row for row in active if row.index in finished)

    def _generate(self, rows: list[_Row], steps: int, is_done: Callable[[_Row], bool]) -> set[int]:
        """Add up to `steps` tokens to each row, and return the indexes of those that are done."""
        width, device = max(row.length for row in rows), self._model.device
        ids = [[self._stop_ids[0]] * (width - row.length) + row.ids for row in rows]
        mask = [[0] * (width - row.length) + [1] * row.length for row in rows]
        # Copies, so that the rows are as before if the memory runs out.
        copies = [_Row(row.index, row.request, list(row.answer)) for row in rows]
        finished: set[int] = set()

        def have_stopped(so_far: Any, *_: Any, **__: Any) -> Any:
            self._on_token()
            for row, token in zip(copies, so_far[:, -1].tolist(), strict=True):
                if row.index not in finished:
                    row.answer.append(token)
                    if is_done(row):
                        finished.add(row.index)
            return so_far.new_tensor([row.index in finished for row in rows], dtype=torch.bool)

        inner = unadapted(self._model)
        own = inner.generation_config
        # Without this, `generate` falls back on the model's own penalties and sampling.
        inner.generation_config = GenerationConfig()
        try:
            self._model.generate(
                input_ids=torch.tensor(ids, device=device),
                attention_mask=torch.tensor(mask, device=device),
                generation_config=GenerationConfig(
                    do_sample=False,
                    max_new_tokens=steps,
                    eos_token_id=self._stop_ids,
                    pad_token_id=self._stop_ids[0],
                ),
                stopping_criteria=[have_stopped],
            )
        finally:
            inner.generation_config = own
        for row, copy in zip(rows, copies, strict=True):
            row.answer = copy.answer
        return finished

    def _batches_agree(self) -> bool:
        """Try a `Batch`, since a model may mix its tokens elsewhere than in its attention."""
        batch, ids = Batch(self._model, [3, 4]), torch.tensor([[3, 4, 8, 9, 10]])
        with torch.inference_mode():
            usual = self._model(input_ids=ids.to(self._model.device), use_cache=False).logits[0, -1]
        try:
            with batch.attending():
                batch.step([], [[5, 6, 7], [8, 9]])
                found, windows = batch.step([11, 10])[1], batch.windows
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError):
            return False
        # So short a trial cannot show a window that the model applies only through its mask.
        layers = DynamicCache(config=self._model.config).layers
        tolerance = 1e-3 if usual.dtype == torch.float32 else 0.1
        return windows == [getattr(layer, "sliding_window", None) for layer in layers] and bool(
            (found - usual).float().std() <= tolerance * usual.float().std()
        )


def free_memory() -> None:
    """Give the GPU back what a failed pass held. Call it outside of the `except` block."""
    gc.collect()
    torch.cuda.empty_cache()


def _has_plain_attention(model: Any) -> bool:
    """Return whether a model has no recurrent layer, cap on scores or RoPE that follows the length.

    A short trial would show none of these.
    """
    takes = inspect.signature(model.forward).parameters.keys()
    kinds = {type(layer) for layer in DynamicCache(config=model.config).layers}
    return (
        takes >= {"position_ids", "logits_to_keep"}
        and model.is_backend_compatible()
        and model.config._attn_implementation == "sdpa"
        and kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
        and not getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
        and _rope_of(model).get("rope_type") not in ("dynamic", "longrope")
    )


def _rope_of(model: Any) -> Mapping[str, Any]:
    return getattr(model.config.get_text_config(), "rope_parameters", None) or {}
