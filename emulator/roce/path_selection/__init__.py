"""Which of several equal-cost ports a packet takes. Each scheme is a `PathSelector`, and `catalogue` chooses one."""
