"""Host copies of weights that are on a GPU, so that NumPy can act with them."""

import torch
from torch import Tensor

from .spaces import Array

MAX_WEIGHTS = 200_000  # more take longer to fetch than the GPU takes to act
MAX_PRODUCTS = 2_000_000  # rows × weights; more take NumPy longer than the GPU


class Mirror:
    """Fetches all its tensors in one transfer, where acting on the GPU would launch a kernel for each operation."""

    def __init__(self) -> None:
        self._host, self._size = torch.empty(MAX_WEIGHTS, pin_memory=True), 0
        self._sources: list[Tensor] = []

    def view(self, tensor: Tensor) -> Array:
        """An array that `refresh` sets to the tensor's value."""
        first, self._size = self._size, self._size + tensor.numel()
        if self._size > MAX_WEIGHTS or tensor.dtype != torch.float32:
            raise NotImplementedError
        self._sources.append(tensor.detach().view(-1))
        self._used = self._host[: self._size]
        return self._host[first : self._size].view(tensor.shape).copy_(tensor.detach()).numpy()

    def suits(self, rows: int) -> bool:
        return 0 < rows * self._size <= MAX_PRODUCTS

    def refresh(self) -> None:
        """Always fetches, since a write through `weight.data` leaves no sign that the weight has changed."""
        self._used.copy_(torch.cat(self._sources))
