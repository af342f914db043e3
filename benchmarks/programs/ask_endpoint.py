"""Asks the endpoint of spec.yaml some questions as a run does, and prints how many it echoed."""

import sys

from tunelock.endpoints.client import chat_request
from tunelock.pipeline.endpoint_calls import Endpoints
from tunelock.pipeline.loading import load_context

texts = [f"Question {number}" for number in range(int(sys.argv[1]))]
requests = [chat_request([{"role": "user", "content": text}]) for text in texts]
replies = Endpoints(load_context("spec.yaml"), f"calls-{'0' * 12}").ask("big", "teacher", requests)
print(sum(reply.text == text for reply, text in zip(replies, texts, strict=True)))
