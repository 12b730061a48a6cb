"""Exploration noise that can persist from one step to the next."""

from typing import Any

import numpy as np
import torch

from .spaces import Array


class Noise:
    """ε ← ρε + √(1 - ρ²) ξ, for each environment and action: always standard normal, whatever the correlation ρ."""

    def __init__(self, shape: tuple[int, int], correlation: float, rng: np.random.Generator) -> None:
        self._correlation, self._rng = correlation, rng
        self._last: Array = rng.standard_normal(shape, np.float32)

    def normal(self) -> Array:
        fresh = self._rng.standard_normal(self._last.shape, np.float32)
        self._last = self._correlation * self._last + (1 - self._correlation**2) ** 0.5 * fresh
        return self._last

    def uniform(self) -> Array:
        """The same process, mapped to be uniform on [-1, 1]."""
        return torch.erf(torch.from_numpy(self.normal()) / 2**0.5).numpy()

    def state_dict(self) -> dict[str, Any]:
        return {"last": self._last}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._last = np.asarray(state["last"]).copy()
