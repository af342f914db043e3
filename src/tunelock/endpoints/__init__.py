"""Calls OpenAI-compatible endpoints, with a cache in the store and within a budget.

It travels to a job whose GRPO reward is the judge, so it reads plain JSON and no spec.
"""
