"""Running statistics of observations and returns. They are modules, so they are saved and exported with the agent."""

from typing import Any

import numpy as np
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
        parts: list[Any] = [self.count, self.mean, self.variance, self.measured, self.shift, self.gain]
        if isinstance(obs, np.ndarray) and parts[0].is_cpu:  # on a step's few rows NumPy is several times faster
            parts = [part.numpy() for part in parts]
        else:
            obs = torch.as_tensor(obs, device=self.mean.device)
        count, mean, variance, measured, shift, gain = parts
        error = obs.reshape(-1, len(mean)) - mean
        count += len(error)
        weight = (count <= self._limit) / count if self._limit else 1 / count  # of each new row
        move = weight * error.sum(0)
        variance[:] = (variance + weight * (error * error - variance).sum(0) - move * move).clip(min=0)
        mean += move
        shift[:] = mean * measured
        gain[:] = (variance + 1e-12) ** -0.5 * measured + ~measured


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
