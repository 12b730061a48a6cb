"""Running statistics of observations and returns. They are modules, so they are saved and exported with the agent.

A float64 statistic has the shape [1] and never []: torch 2.13's compiler takes the latter for a Python number, and
silently drops updates to it.
"""

import torch
from torch import Tensor, nn

from .spaces import Array, Spaces


class Normalizer(nn.Module):
    """(x - mean) / std, clipped to ±10. One-hot and binary parts pass unchanged.

    The statistics are those of all observations so far, or of the batches that fit within the first `limit`.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    measured: Tensor
    shift: Tensor
    gain: Tensor

    def __init__(self, spaces: Spaces, enabled: bool, limit: int | None = None) -> None:
        super().__init__()
        self._enabled, self._limit = enabled and bool(spaces.measured.any()), limit
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(spaces.obs_size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(spaces.obs_size, dtype=torch.float64))
        self.register_buffer("measured", torch.from_numpy(spaces.measured.copy()), persistent=False)
        self.register_buffer("shift", torch.zeros(spaces.obs_size))
        self.register_buffer("gain", torch.ones(spaces.obs_size))

    def forward(self, obs: Tensor) -> Tensor:
        return ((obs - self.shift) * self.gain).clamp(-10.0, 10.0) if self._enabled else obs

    def update(self, obs: Tensor | Array) -> None:
        """Pool the moments of a batch of [..., obs_size] with the running ones."""
        if not self._enabled:
            return
        error = torch.as_tensor(obs, device=self.mean.device).reshape(-1, len(self.mean)) - self.mean
        share = len(error) / self.count.add_(len(error))
        if self._limit:
            share = share * (self.count <= self._limit)
        move = share * error.mean(0)
        self.variance.lerp_(error.square().mean(0), share).sub_(move.square()).clamp_(min=0)
        self.mean.add_(move)
        self.shift.copy_(self.mean * self.measured)
        self.gain.copy_((self.variance + 1e-12).rsqrt().where(self.measured, 1.0))


class ReturnScale(nn.Module):
    """`unit` is the root mean square of the discounted returns so far. A critic that counts in it has targets near 1.

    The usual standard deviation would be zero, and the targets huge, while all returns are still alike.
    """

    count: Tensor
    square: Tensor
    unit: Tensor

    def __init__(self, enabled: bool) -> None:
        super().__init__()
        self._enabled = enabled
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("square", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("unit", torch.ones(()))

    def update(self, discounted: Tensor | Array) -> None:
        if not self._enabled:
            return
        returns = torch.as_tensor(discounted, dtype=torch.float64, device=self.unit.device)
        self.square.lerp_(returns.square().mean(), returns.numel() / self.count.add_(returns.numel()))
        self.unit.copy_(self.square.sqrt().where(self.square > 0, 1.0)[0])
