# Replaces an API model that routes support tickets with a small model of your own.
# The API labels the tickets, the small model learns from them, and the gate passes only if
# tickets that it has not seen show that it agrees with the API at least 95% of the time.
name: routing
model: HuggingFaceTB/SmolLM2-135M-Instruct
endpoints:
  # Any OpenAI-compatible server. Check the price, in US dollars for a million tokens.
  api:
    url: https://api.openai.com/v1
    model: gpt-4.1-mini
    secret: OPENAI_API_KEY
    price: {input: 0.4, output: 1.6}
    args: {max_tokens: 8}
data:
  train: tickets.jsonl
  system: "Route the ticket. Answer with one word: billing, delivery or account."
  teacher: api
  holdout: 120
train:
  method: sft
  lora: {r: 8, lora_alpha: 16}
  args:
    max_steps: 40
    per_device_train_batch_size: 4
    learning_rate: 2e-3
evaluate:
  metric: classification
  max_new_tokens: 8
  baseline: endpoint:api
  gate: {max_drop: 0.05}
budget: 1
