"""Where a router sends tokens, when every expert is equally popular."""

from functools import lru_cache

import numpy as np

from stepwire.workloads.transformer.families.family import GroupLimit

_SCORES = 2**21  # that are drawn; for 256 experts, the result is then within about 0.3%


@lru_cache(maxsize=64)
def share_reached(experts: int, top_k: int, limit: GroupLimit | None, blocks: int) -> float:
    """The experts lie in so many equal blocks. The chance that a token picks any expert of a given block.

    A router with random scores is sampled, since one that is limited to groups has no closed form.

    >>> share_reached(8, top_k=1, limit=None, blocks=4), share_reached(8, 2, GroupLimit(4, 1, 1), blocks=4)
    (0.25, 0.25)
    """
    tokens = max(_SCORES // experts, 1)
    scores = np.random.default_rng(0).random((tokens, experts))
    if limit and limit.picked < limit.groups:
        grouped = scores.reshape(tokens, limit.groups, -1)
        group_scores = np.sort(grouped)[:, :, -limit.scored_by :].sum(axis=2)
        left_out = np.argsort(group_scores)[:, : -limit.picked]
        grouped[np.arange(tokens)[:, None], left_out] = -1
    picked = np.argpartition(scores, -top_k)[:, -top_k:]
    reached = np.zeros((tokens, blocks), bool)
    reached[np.arange(tokens)[:, None], picked // (experts // blocks)] = True
    return float(reached.mean())
