"""The `llm` workload: a language model's training traffic and compute times, derived from its shape."""
