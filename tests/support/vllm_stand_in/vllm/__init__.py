"""A stand-in for vLLM's offline engine, whose own build needs CUDA. transformers does the work.

It has the documented part of `LLMEngine` that takes token ids. Like vLLM, it samples unless told
otherwise, ends at the model's own end token, gives cumulative outputs, and may add several tokens
in a step.
"""

from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
from transformers import AutoModelForCausalLM

_TOKENS_IN_A_STEP = 3


@dataclass(kw_only=True)
class EngineArgs:
    model: str
    dtype: str = "auto"
    trust_remote_code: bool = False
    tensor_parallel_size: int = 1
    max_model_len: int | None = None
    generation_config: str = "auto"
    disable_log_stats: bool = False
    enable_lora: bool = False
    max_lora_rank: int = 16


@dataclass(kw_only=True)
class SamplingParams:
    temperature: float = 1.0
    max_tokens: int = 16
    stop_token_ids: list[int] = field(default_factory=list)
    ignore_eos: bool = False
    detokenize: bool = True


class LLMEngine:
    def __init__(self, args):
        assert args.max_lora_rank in (1, 8, 16, 32, 64, 128, 256, 320, 512)
        self._args = args
        self._base = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype)
        self._adapted = {}
        self._running = {}
        longest = self._base.config.max_position_embeddings
        length = longest if args.max_model_len in (None, -1) else args.max_model_len
        self.model_config = SimpleNamespace(max_model_len=length, quantization=None)

    @classmethod
    def from_engine_args(cls, engine_args):
        return cls(engine_args)

    def add_request(self, request_id, prompt, params, arrival_time=None, lora_request=None):
        if not isinstance(request_id, str):
            raise TypeError("request_id must be a string")
        self._running[request_id] = (
            self._model(lora_request),
            prompt["prompt_token_ids"],
            params,
            [],
        )

    def abort_request(self, request_ids):
        for request_id in request_ids:
            self._running.pop(request_id, None)

    def has_unfinished_requests(self):
        return bool(self._running)

    def step(self):
        outputs = []
        for request_id, (model, prompt, params, ids) in list(self._running.items()):
            ends = params.stop_token_ids + [model.config.eos_token_id] * (not params.ignore_eos)
            for _ in range(_TOKENS_IN_A_STEP):
                with torch.no_grad():
                    logits = model(torch.tensor([prompt + ids])).logits[0, -1]
                if params.temperature:
                    logits = logits / params.temperature - torch.rand_like(logits).log().neg().log()
                ids.append(int(logits.argmax()))
                if finished := ids[-1] in ends or len(ids) == params.max_tokens:
                    del self._running[request_id]
                    break
            completion = SimpleNamespace(token_ids=tuple(ids))
            outputs.append(
                SimpleNamespace(request_id=request_id, outputs=[completion], finished=finished)
            )
        return outputs

    def _model(self, lora):
        if lora is None:
            return self._base
        if not self._args.enable_lora:
            raise ValueError("Got lora_request but LoRA is not enabled!")
        if lora.lora_int_id not in self._adapted:
            from peft import PeftModel

            base = AutoModelForCausalLM.from_pretrained(self._args.model, dtype=self._args.dtype)
            model = self._adapted[lora.lora_int_id] = PeftModel.from_pretrained(
                base, lora.lora_path
            )
            assert model.peft_config["default"].r <= self._args.max_lora_rank
        return self._adapted[lora.lora_int_id]
