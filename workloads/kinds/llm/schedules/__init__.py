"""Pipeline schedules as data: the order in which each stage runs its passes."""
