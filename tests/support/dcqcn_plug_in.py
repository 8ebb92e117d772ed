"""DCQCN with ns-3's constants, written as a user would write it."""

from math import inf

from stepwire import CongestionControl

US = 10**6
GAIN = 1 / 256


class Dcqcn(CongestionControl):
    acts_at_once = False

    def __init__(self, connection):
        super().__init__(connection)
        self.target_bps = connection.line_bps
        self.alpha = 1.0
        self.stage = 0
        self.first_ps = None
        self.alpha_ps = self.decrease_ps = self.increase_ps = inf
        self.notified = False

    def update_alpha(self, now_ps):
        if now_ps >= self.alpha_ps:
            quiet = (now_ps - self.alpha_ps) // US
            self.alpha = (self.alpha * (1 - GAIN) + GAIN * self.notified) * (1 - GAIN) ** quiet
            self.alpha_ps += (quiet + 1) * US
            self.notified = False

    def on_ack(self, ack):
        if not ack.is_marked:
            return
        if self.first_ps is None:
            self.first_ps = ack.now_ps
            self.alpha_ps = ack.now_ps + US
        else:
            self.update_alpha(ack.now_ps)
            self.notified = True
        if self.decrease_ps == inf:
            self.decrease_ps = ack.now_ps + 4 * US - (ack.now_ps - self.first_ps) % (4 * US)
        self.timer_ps = min(self.decrease_ps, self.increase_ps)

    on_nack = on_ack

    def on_timer(self, now_ps):
        line_bps = self.connection.line_bps
        if now_ps == self.decrease_ps:
            self.update_alpha(now_ps)
            if self.stage:
                self.target_bps = self.rate_bps
            self.rate_bps = max(self.rate_bps * (1 - self.alpha / 2), 1e9)
            self.stage = 0
            self.decrease_ps = inf
        else:
            step_bps = (0, 20e6, 200e6)[min(self.stage, 2)]
            self.target_bps = min(self.target_bps + step_bps * line_bps / 100e9, line_bps)
            self.rate_bps = (self.rate_bps + self.target_bps) / 2
            self.stage += 1
        self.increase_ps = now_ps + 300 * US
        if self.rate_bps > line_bps - 1:
            self.rate_bps = line_bps
            self.increase_ps = inf
        self.timer_ps = min(self.decrease_ps, self.increase_ps)
