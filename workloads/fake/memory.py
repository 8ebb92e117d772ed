"""Follows how much memory a rank's fake tensors would take."""

from typing import Any
from weakref import finalize

import torch

_BLOCK_BYTES = 512  # CUDA's allocator rounds up to this


class MemoryWatch:
    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}  # by storage
        self._now_bytes = 0
        self.peak_bytes = 0

    def install(self) -> None:
        """FSDP frees a gathered parameter by resizing its storage, which no operator shows."""
        storage_class: Any = torch.UntypedStorage
        resize = storage_class.resize_

        def resized(storage: torch.UntypedStorage, size_bytes: int) -> Any:
            result = resize(storage, size_bytes)
            if id(storage) in self._sizes:
                self._set(id(storage), size_bytes)
            return result

        storage_class.resize_ = resized

    def _set(self, key: int, size_bytes: int) -> None:
        size_bytes += -size_bytes % _BLOCK_BYTES
        self._now_bytes += size_bytes - self._sizes.get(key, 0)
        self._sizes[key] = size_bytes
        self.peak_bytes = max(self.peak_bytes, self._now_bytes)

    def _freed(self, key: int) -> None:
        self._now_bytes -= self._sizes.pop(key)

    def note(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._sizes:
            finalize(storage, self._freed, id(storage))
            self._set(id(storage), storage.nbytes())

    def begin_step(self) -> None:
        self.peak_bytes = self._now_bytes
