"""Every limit on a job's size, for a run and for each use of a model.

Messages are counted in one iteration, or in all where there are events. Work is in the flow model's own units, each
of which takes about a microsecond.
"""

# An emulation
MAX_RANKS = 1024
MAX_NODES = 2048
MAX_MESSAGES = 1_000_000

# Circuits are assigned for each pair in each round. Beyond the first number, a job is folded unless told otherwise.
QUICK_CIRCUIT_PAIRS = 300_000
MAX_CIRCUIT_PAIRS = 2_000_000

# The flow model, unless it is asked for by name. A larger job is folded, or left to alpha-beta.
QUICK_MESSAGES = 40_000  # of a whole job on real GPUs, and for the choices that are made while a scenario is built
FLOW_MESSAGES = 300_000
FLOW_WORK = 30_000_000

# The flow model, when it is asked for
ASKED_FLOW_MESSAGES = 5_000_000
ASKED_FLOW_WORK = 1_000_000_000

# One call of a merged or folded job is followed for its FCTs up to this size, and is otherwise taken as steady.
SINGLE_CALL_MESSAGES = 8_000

# Beyond so many slices, the flow model tries a formula for NCCL's windows.
SLICES = 30_000
SLICES_WITH_EVENTS = 100_000  # the formula cannot follow what an event does to a window
# Where that formula may be wrong, it follows as many slices as its work allows, up to these.
MAX_SLICES = 2_000_000

# The packet model, which also takes at most FLOW_MESSAGES
PACKET_ITERATIONS = 3  # where there are no events
PACKET_HOPS = 3_000_000_000
QUICK_PACKET_HOPS = 20_000_000  # in all of its iterations, for it to settle a doubt unasked
QUICK_PLUG_IN_HOPS = 5_000_000

# A sweep's point may take so many times a model's quick budget, if its other points have that model.
SWEEP_REACH = 5

# Choices
AUTO_WORK = 3_000_000  # for each candidate of `algorithm: auto`
CHECKED_MESSAGES = 150_000  # of a job that its fold, or its merged form, is checked against
CHECKED_WORK = 15_000_000
UNCHECKED_FOLD_MESSAGES = 1000  # merged tensor-parallel messages are large, so more of them make a run slow

# Notices
VARIANT_WORK = 300_000  # for each simulation that tests how firm an answer is
NUDGED_CIRCUIT_MESSAGES = 80_000  # of a folded job on circuits, for a second simulation of that kind
ALTERNATIVE_MESSAGES = 50_000  # of a plan that is timed again with another choice
CONGESTION_ROUTES = 3_000_000  # looked at, in the search for a congested port
