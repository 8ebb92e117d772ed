"""Congestion controls that stop."""

import sys

from stepwire import CongestionControl


class Halting(CongestionControl):
    """At its first mark. Later it goes on at a fifth of its rate."""

    has_halted = False

    def on_ack(self, ack):
        if ack.is_marked and not self.has_halted:
            self.has_halted = True
            self.rate_bps = 0
            self.timer_ps = ack.now_ps + 3 * 10**9

    def on_timer(self, now_ps):
        self.rate_bps = self.connection.line_bps / 5


class Failing(CongestionControl):
    def on_ack(self, ack):
        if sys.argv[0].endswith("roce_loop.py"):
            raise ValueError("in the data plane")
