"""A switch's packet buffer: one pool with dynamic thresholds (Choudhury and Hahne, 1998), and PFC's headroom.

The accounting under PFC is that of HPCC's ns-3 simulator.
"""


class Pool:
    """Memory that ports share. A port with a buffer of its own has a pool to itself."""

    def __init__(self, size_bytes: int, dynamic: bool) -> None:
        self.size_bytes = size_bytes
        self.dynamic = dynamic
        self.used_bytes = 0

    def threshold(self, alpha: float) -> float:
        """How much of the pool one port may hold at this moment."""
        return alpha * (self.size_bytes - self.used_bytes) if self.dynamic else self.size_bytes


class IngressBuffer:
    """Under PFC, what one ingress port holds. Packets fill its reserve, its share of the pool, then its headroom."""

    def __init__(self, pool: Pool, alpha: float, reserve_bytes: int, headroom_bytes: int, resume_bytes: int) -> None:
        self._pool = pool
        self._alpha = alpha
        self._reserve_bytes = reserve_bytes
        self._headroom_bytes = headroom_bytes
        self._resume_bytes = resume_bytes  # how far below its threshold it must drain before it resumes
        self._held_bytes = 0  # in the reserve and the pool
        self._in_headroom_bytes = 0

    def admit(self, size_bytes: int, may_drop: bool) -> bool:
        before = self._in_pool_bytes()
        if self._held_bytes + size_bytes <= self._reserve_bytes + self._pool.threshold(self._alpha):
            self._held_bytes += size_bytes
            self._pool.used_bytes += self._in_pool_bytes() - before
        elif may_drop and self._in_headroom_bytes + size_bytes > self._headroom_bytes:
            return False
        else:
            self._in_headroom_bytes += size_bytes
        return True

    def release(self, size_bytes: int) -> None:
        before = self._in_pool_bytes()
        from_headroom = min(self._in_headroom_bytes, size_bytes)
        self._in_headroom_bytes -= from_headroom
        self._held_bytes -= size_bytes - from_headroom
        self._pool.used_bytes -= before - self._in_pool_bytes()

    def is_empty(self) -> bool:
        return not self._held_bytes and not self._in_headroom_bytes

    def should_pause(self) -> bool:
        in_pool = self._in_pool_bytes()
        return self._in_headroom_bytes > 0 or (in_pool > 0 and in_pool >= self._pool.threshold(self._alpha))

    def should_resume(self) -> bool:
        in_pool = self._in_pool_bytes()
        drained = in_pool == 0 or in_pool + self._resume_bytes <= self._pool.threshold(self._alpha)
        return drained and not self._in_headroom_bytes

    def _in_pool_bytes(self) -> int:
        return max(self._held_bytes - self._reserve_bytes, 0)


class EgressBuffer:
    """Without PFC, what one egress queue holds. It drops what would take it over its threshold."""

    def __init__(self, pool: Pool, alpha: float) -> None:
        self._pool = pool
        self._alpha = alpha
        self._held_bytes = 0

    def admit(self, size_bytes: int, luck: float) -> bool:
        """`luck`, from 0 to 1, decides over the last four places. Clocks here never drift, so without it one ingress
        port would win every race for the last place, and the others would starve.
        """
        room_bytes = min(
            self._pool.threshold(self._alpha) - self._held_bytes, self._pool.size_bytes - self._pool.used_bytes
        )
        if room_bytes < size_bytes * (1 + 4 * (1 - luck) if self._held_bytes else 1):
            return False
        self._held_bytes += size_bytes
        self._pool.used_bytes += size_bytes
        return True

    def release(self, size_bytes: int) -> None:
        self._held_bytes -= size_bytes
        self._pool.used_bytes -= size_bytes
