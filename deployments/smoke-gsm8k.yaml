# A nightly smoke test of GRPO on a cloud GPU. It costs money, so it is off: set up the target
# (docs/guides/sagemaker.md), then set `enabled: true`.
name: gsm8k
model: Qwen/Qwen2.5-0.5B-Instruct
data:
  train: {path: hf://datasets/openai/gsm8k, config: main, split: train, limit: 100}
  eval: {path: hf://datasets/openai/gsm8k, config: main, split: test, limit: 50}
  columns: {prompt: question}
  system: "Reason briefly, then give the number on a last line like: #### 42"
train:
  method: grpo
  lora: {r: 16, lora_alpha: 32}
  rewards: [numeric]
  args: {per_device_train_batch_size: 8, num_generations: 4, max_completion_length: 256}
targets:
  aws: {backend: sagemaker, instance_type: ml.g5.2xlarge, max_runtime: 75m}
smoke:
  enabled: false
  cron: "0 3 * * *"
  timezone: UTC
  targets: [aws]
  max_steps: 20
  minutes: 60
# notify: SLACK_URL
