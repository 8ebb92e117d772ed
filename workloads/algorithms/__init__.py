"""Collective algorithms, one to a module, by the names that scenarios use."""

from stepwire.workloads.algorithms.direct import DIRECT
from stepwire.workloads.algorithms.gloo import GLOO
from stepwire.workloads.algorithms.halving_doubling import HALVING_DOUBLING
from stepwire.workloads.algorithms.ring import RING

ALGORITHMS = {"ring": RING, "direct": DIRECT, "halving-doubling": HALVING_DOUBLING, "gloo": GLOO}
