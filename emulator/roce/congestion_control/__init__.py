"""How fast a queue pair may send. Each scheme is a `CongestionControl`, and `catalogue` chooses one."""
