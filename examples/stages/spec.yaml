# From two raw files to a GGUF file: SFT, then DPO, then an export with its verdict.
# It runs on a laptop's CPU, and needs llama.cpp on the PATH or in TUNELOCK_LLAMA_CPP.
name: iso-dates
model: HuggingFaceTB/SmolLM2-135M-Instruct
stages:
  - name: sft
    data:
      train:
        - {path: tickets.csv, where: {status: checked}, weight: 3}
        - {path: forms.jsonl, weight: 1}
    train:
      method: sft
      # The upper half of the model is enough here, and quicker to train.
      lora: &adapter
        r: 8
        lora_alpha: 16
        layers_to_transform: [15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29]
      args: {max_steps: 20, per_device_train_batch_size: 4, learning_rate: 2e-3}
  - name: dpo
    data: pairs.jsonl
    train:
      method: dpo
      lora: *adapter
      args: {max_steps: 3, per_device_train_batch_size: 2, learning_rate: 5e-5}
evaluate:
  data: questions.jsonl
  metric: exact_match
  max_new_tokens: 14
  gate: {min_gain: 0}
export: {format: gguf, quantize: [Q8_0], to: ./gguf}
