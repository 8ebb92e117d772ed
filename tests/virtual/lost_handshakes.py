"""Preloaded in the guest: for its first seconds, a new fabric loses all that GPU 0 sends on its first port."""

import threading

from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.testbed.run.conductor.conductor import Conductor

_kind_of_rank = Conductor._kind_of_rank


def _lose_at_first(self, stack):
    self._net.shape({0: LinkProperties(1e9, 0.0, loss=1.0)})
    threading.Timer(5, self._net.shape, [{0: LinkProperties(1e9, 0.0)}]).start()
    return _kind_of_rank(self, stack)


Conductor._kind_of_rank = _lose_at_first
