"""A language model's training traffic and compute times, from its shape alone."""
