"""The largest emulation that stepwire attempts. Predictions may be larger."""

MAX_RANKS = 1024
MAX_NODES = 2048
MAX_MESSAGES = 1_000_000  # in one iteration
QUICK_MESSAGES = 40_000  # in an iteration: the flow model follows so many in seconds
