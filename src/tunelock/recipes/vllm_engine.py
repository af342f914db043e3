"""Decodes prompts greedily with vLLM, for `evaluate.engine: vllm`."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from tunelock.chat.files import read_json
from tunelock.placement import Placement
from tunelock.recipes.attention import Tokens
from tunelock.recipes.decoding import HasStopped, Request

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The values that `max_lora_rank` takes."""
_BEYOND_VLLM = """
    alpha_pattern layer_replication lora_bias modules_to_save rank_pattern target_parameters
    trainable_token_indices use_dora
""".split()  # noqa: SIM905
"""Settings of an adapter that vLLM refuses or would ignore."""
_SETTINGS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}


def obstacle(adapter: Path | None, placement: Placement) -> str | None:
    """Return why vLLM cannot run a model here, or None if it can."""
    if importlib.util.find_spec("vllm") is None:
        return "the job does not have the package vllm"
    if placement.is_4bit or placement.offloads:
        return "the whole model does not fit on the GPUs"
    lora = read_json(adapter / "adapter_config.json") if adapter else {}
    beyond = [key for key in _BEYOND_VLLM if lora.get(key)]
    beyond += ["bias"] * (lora.get("bias", "none") != "none")
    beyond += ["r"] * (lora.get("r", 0) > _RANKS[-1])
    return f"it does not support the adapter's {beyond[0]}" if beyond else None


class Vllm:
    """One model in vLLM. It gets and gives token ids, so templates and parsing stay ours."""

    def __init__(
        self, weights: Path, adapter: Path | None, gpus: int, dtype: str, is_trusted: bool
    ) -> None:
        for name, value in _SETTINGS.items():
            os.environ.setdefault(name, value)
        from vllm import EngineArgs, LLMEngine
        from vllm.lora.request import LoRARequest

        self._adapter, lora = None, {}
        if adapter:
            rank = read_json(adapter / "adapter_config.json")["r"]
            self._adapter = LoRARequest("tuned", 1, str(adapter))
            lora = {"enable_lora": True, "max_lora_rank": min(r for r in _RANKS if r >= rank)}
        arguments = EngineArgs(
            model=str(weights),
            dtype=dtype,
            trust_remote_code=is_trusted,
            tensor_parallel_size=max(gpus, 1),
            # As much of the model's context as the GPUs have room for.
            max_model_len=-1,
            # Not the model's own sampling settings and limits.
            generation_config="vllm",
            disable_log_stats=True,
            **lora,
        )
        self._engine = LLMEngine.from_engine_args(arguments)
        self.context: int = self._engine.model_config.max_model_len
        self.quantization: str | None = self._engine.model_config.quantization

    def decode(
        self,
        requests: Mapping[int, Request],
        has_stopped: HasStopped,
        stop_ids: Collection[int],
        on_token: Callable[[], None],
    ) -> Iterator[tuple[int, Tokens]]:
        """Do as `Decoder.decode`. vLLM's own stop texts would end a thought, so it gets none."""
        from vllm import SamplingParams

        for index, request in requests.items():
            greedy = SamplingParams(
                temperature=0,
                max_tokens=request.limit,
                stop_token_ids=list(stop_ids),
                ignore_eos=True,
                detokenize=False,
            )
            prompt = {"prompt_token_ids": request.prompt}
            self._engine.add_request(str(index), prompt, greedy, lora_request=self._adapter)
        checked = dict.fromkeys(requests, 0)
        while self._engine.has_unfinished_requests():
            for output in self._engine.step():
                index, ids = int(output.request_id), list(output.outputs[0].token_ids)
                # A step may add several tokens.
                lengths, checked[index] = range(checked[index] + 1, len(ids) + 1), len(ids)
                end = next((n for n in lengths if has_stopped(index, ids[:n])), None)
                if end and not output.finished:
                    self._engine.abort_request([output.request_id])
                if end or output.finished:
                    yield index, ids[:end]
            on_token()
