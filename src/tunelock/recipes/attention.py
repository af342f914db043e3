"""Attention for continuous batching: rows join and leave a batch between any two tokens.

The start that all prompts share, such as a few examples, is kept and read once. Each row's own keys
and values lie in pages, which are taken as the row grows and are read in place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_NAME = "tunelock_paged"
_PAGE = 64
"""The tokens in a page."""

Tokens = list[int]


@dataclass
class _Row:
    length: int = 0
    """Its tokens after the shared start."""
    pages: list[int] = field(default_factory=list)


@dataclass
class _Layer:
    """The KV cache of one layer. Each list has the keys and then the values."""

    start: list[Any]
    """By head, token and feature."""
    pages: list[Any]
    """By page, head, token and feature."""
    window: int | None


class Batch:
    """Drives a model inside `attending`, one `step` for each token."""

    def __init__(self, model: Any, start: Tokens) -> None:
        self._model = model
        self._start = start
        self._rows: list[_Row] = []
        self._owners: list[_Row] = []
        """The row of each page. The pages in use have no gaps, so that one product reads them."""
        self._layers: list[_Layer] = []

    @property
    def tokens(self) -> int:
        """Return for how many tokens the rows have pages."""
        return len(self._owners) * _PAGE

    @property
    def windows(self) -> list[int | None]:
        """Return the sliding window that each layer asked for in the first step."""
        return [layer.window for layer in self._layers]

    @contextmanager
    def attending(self) -> Iterator[None]:
        usual = self._model.config._attn_implementation
        AttentionInterface.register(_NAME, self._attend)
        self._model.set_attn_implementation(_NAME)
        try:
            yield
        finally:
            self._model.set_attn_implementation(usual)
            self._layers = []

    def step(self, tokens: Tokens, joining: Sequence[Tokens] = ()) -> Any:
        """Add one token to each row and then the `joining` rows, and return each row's logits.

        A joining row is given without the shared start. All tokens are read end to end in one pass,
        so none is padding.
        """
        start = [] if self._layers else self._start
        written = [self._grow(row) for row in self._rows]
        if tokens:
            self._index_pages()
        places = [*range(len(start)), *(len(self._start) + row.length - 1 for row in self._rows)]
        ends = list(range(len(start), len(places)))
        for ids in joining:
            self._rows.append(row := _Row())
            written += [self._grow(row) for _ in ids]
            places += range(len(self._start), len(self._start) + len(ids))
            ends.append(len(places) - 1)
        self._parts = [len(start), len(tokens), *map(len, joining)]
        self._written = self._tensor(written).T
        self._calls = 0
        ids = [*start, *tokens, *(token for row in joining for token in row)]
        inputs = {"input_ids": self._tensor([ids]), "position_ids": self._tensor([places])}
        with torch.inference_mode():
            # accelerate would move a tensor to the first GPU, and the last layer may be on another.
            output = self._model(**inputs, use_cache=False, logits_to_keep=ends)
        return output.logits[0]

    def drop(self, rows: Sequence[int]) -> None:
        """Remove rows from the batch. The last pages move into the gaps."""
        freed = {page for index in rows for page in self._rows[index].pages}
        self._rows = [row for index, row in enumerate(self._rows) if index not in rows]
        kept = len(self._owners) - len(freed)
        gaps = [page for page in freed if page < kept]
        moved = [page for page in range(kept, len(self._owners)) if page not in freed]
        for gap, page in zip(gaps, moved, strict=True):
            owner = self._owners[gap] = self._owners[page]
            owner.pages[owner.pages.index(page)] = gap
        del self._owners[kept:]
        if gaps:
            to, source = self._tensor([gaps, moved])
            with torch.inference_mode():
                for pages in (pages for layer in self._layers for pages in layer.pages):
                    pages[to.to(pages.device)] = pages[source.to(pages.device)]

    def _grow(self, row: _Row) -> tuple[int, int]:
        """Add a token to a row, and return its page and its place there."""
        if row.length % _PAGE == 0:
            row.pages.append(len(self._owners))
            self._owners.append(row)
        row.length += 1
        return row.pages[-1], (row.length - 1) % _PAGE

    def _index_pages(self) -> None:
        """Note each row's pages, and each page's row and rank in it, for `_read_tokens`."""
        most = max(len(row.pages) for row in self._rows)
        table = self._tensor([row.pages + [0] * (most - len(row.pages)) for row in self._rows])
        found = {p: (r, n) for r, row in enumerate(self._rows) for n, p in enumerate(row.pages)}
        owners, ranks = self._tensor([found[page] for page in range(len(found))]).T
        newest = self._tensor([len(self._start) + row.length - 1 for row in self._rows])
        ages = newest[:, None] - torch.arange(len(self._start) + most * _PAGE, device=table.device)
        is_owner = owners == torch.arange(len(self._rows), device=table.device)[:, None]
        self._index = table, owners, ranks, ages[:, None, None], is_owner

    def _attend(
        self, module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
    ) -> tuple[Any, None]:
        scale = options.get("scaling") or query.shape[-1] ** -0.5
        layer = self._store(key[0], value[0], options.get("sliding_window"))
        start, tokens, *joining = zip(
            *(states.split(self._parts, 2) for states in (query, key, value)), strict=True
        )
        read = (
            [_read_prompt(start[0], start[1], start[2], scale, layer.window)]
            if self._parts[0]
            else []
        )
        if self._parts[1]:
            read.append(self._read_tokens(tokens[0] * scale, layer))
        for queries, *own in joining:
            keys, values = (
                torch.cat([shared[None], states], 2)
                for shared, states in zip(layer.start, own, strict=True)
            )
            read.append(_read_prompt(queries, keys, values, scale, layer.window))
        return torch.cat(read, 2).transpose(1, 2).contiguous(), None

    def _store(self, key: Any, value: Any, window: int | None) -> _Layer:
        """Write this pass's keys and values to the next layer's cache, and return that."""
        skipped, needed = self._parts[0], len(self._owners)
        if self._calls == len(self._layers):
            start = [states[:, :skipped].clone() for states in (key, value)]
            pages = [s.new_zeros(0, s.shape[0], _PAGE, s.shape[2]) for s in (key, value)]
            self._layers.append(_Layer(start, pages, window))
        layer = self._layers[self._calls]
        self._calls += 1
        page, place = self._written.to(key.device)
        for kind, states in enumerate((key, value)):
            if len(old := layer.pages[kind]) < needed:
                # A quarter to spare, so that few steps copy the cache.
                more = old.new_zeros(needed + needed // 4 - len(old), *old.shape[1:])
                layer.pages[kind] = torch.cat([old, more])
            layer.pages[kind][page, :, place] = states[:, skipped:].transpose(0, 1)
        return layer

    def _read_tokens(self, query: Any, layer: _Layer) -> Any:
        """Attend from the newest token of each row that was in the batch before."""
        table, owners, ranks, ages, is_owner = (each.to(query.device) for each in self._index)
        keys, values = (pages[: len(owners)] for pages in layer.pages)
        (_, heads, rows, width), groups, start = query.shape, keys.shape[1], len(self._start)
        # The heads that share their keys go through them together, and so do all rows at the start.
        grouped = query[0].transpose(0, 1).reshape(rows, groups, heads // groups, width)
        on_start = torch.einsum("rghd,gtd->rght", grouped, layer.start[0])
        on_own = (grouped[owners] @ keys.mT)[table].permute(0, 2, 3, 1, 4).flatten(3)
        on_own.masked_fill_(ages[..., start:] < 0, -torch.inf)
        scores = torch.cat([on_start, on_own], -1)
        if layer.window:
            scores.masked_fill_(ages >= layer.window, -torch.inf)
        weights = scores.softmax(-1, dtype=torch.float32).to(values.dtype)
        by_page = weights[..., start:].unflatten(-1, (-1, _PAGE))[owners, :, :, ranks] @ values
        # A product, since `index_add` sums in no fixed order on a GPU.
        own = is_owner.to(values.dtype) @ by_page.flatten(1)
        shared = torch.einsum("rght,gtd->rghd", weights[..., :start], layer.start[1])
        return (shared.flatten(1) + own).reshape(1, rows, heads, -1).transpose(1, 2)

    def _tensor(self, numbers: Sequence[Any]) -> Any:
        return torch.tensor(numbers, device=self._model.device)


def _read_prompt(query: Any, keys: Any, values: Any, scale: float, window: int | None) -> Any:
    """Attend causally from queries that belong to the last of the keys."""
    count, total = query.shape[2], keys.shape[2]
    window = min(window or total, total)
    mask = None
    if count < total or window < total:
        every = query.new_ones(count, total, dtype=torch.bool)
        mask = every.tril(total - count).triu(total - count - window + 1)
    # With `enable_gqa` and a mask, CUDA would hold every score in memory.
    if query.is_cuda:
        copies = query.shape[1] // keys.shape[1]
        keys, values = (states.repeat_interleave(copies, 1) for states in (keys, values))
    options = {"is_causal": mask is None, "enable_gqa": query.shape[1] != keys.shape[1]}
    return scaled_dot_product_attention(query, keys, values, mask, scale=scale, **options)
