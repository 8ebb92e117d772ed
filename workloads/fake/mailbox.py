"""Carries real tensors between the recorded ranks, as files. A pipeline's stages exchange their shapes in this way."""

import pickle
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from time import sleep

import torch

from stepwire.workloads.fake.values import is_fake

WANTED = "wanted"  # a folder, with a file for each rank whose process must run
_POLL_S = 0.005


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._made: Counter[object] = Counter()

    def want(self, rank: int) -> None:
        (self._folder / WANTED / str(rank)).touch()

    def next_letter(self, channel: str, sender: int, receiver: int | None) -> Path:
        """Both ends count the same messages. A broadcast has no one receiver."""
        key = channel, sender, receiver
        self._made[key] += 1
        return self._folder / "_".join(map(str, ("letter", channel.encode().hex(), sender, receiver, self._made[key])))

    def post(self, letter: Path, tensors: Sequence[torch.Tensor]) -> None:
        draft = letter.with_suffix(".draft")
        draft.write_bytes(pickle.dumps([None if is_fake(each) else each.detach().clone() for each in tensors]))
        draft.replace(letter)

    def collect(self, letter: Path, tensors: Sequence[torch.Tensor]) -> None:
        while not letter.exists():
            sleep(_POLL_S)
        for own, sent in zip(tensors, pickle.loads(letter.read_bytes()), strict=True):
            if sent is not None and not is_fake(own):
                own.detach().copy_(sent.view_as(own))
