"""Averages of what was logged since the last row."""

import math
from collections import deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .errors import NotFinite
from .spaces import Array


def explained_variance(value: Array, target: Array) -> float:
    """1 for a perfect critic, 0 for one no better than a constant."""
    variance = np.var(target, dtype=float)
    return float(1 - np.var(target - value, dtype=float) / variance) if variance > 0 else 0.0


class Averages:
    """Tensors wait on their device and are read many at once, since reading one makes the host wait for the GPU."""

    def __init__(self) -> None:
        self._waiting: list[tuple[int, Mapping[str, Tensor | float]]] = []
        self.sums: dict[str, list[float]] = {}  # name → [total, count]
        self.recent: deque[float] = deque(maxlen=100)  # the last episodes' returns
        self.episodes, self.area, self.area_steps, self.trained = 0, 0.0, 0, False

    def add(self, step: int, metrics: Mapping[str, Tensor | float]) -> None:
        self._waiting.append((step, metrics))
        self.trained = True
        if len(self._waiting) >= 64:
            self.settle()

    def add_episodes(self, finished: list[tuple[float, int]]) -> None:
        """Take the returns and lengths out of `finished`."""
        for total, length in finished:
            self._count("charts/episodic_return", total)
            self._count("charts/episodic_length", length)
            self.recent.append(total)
            self.episodes += 1
            self.area += total * length
            self.area_steps += length
        finished.clear()

    def settle(self) -> None:
        """Read the waiting values, and stop at the first that is not finite."""
        waiting, self._waiting = self._waiting, []
        tensors = [value for _, metrics in waiting for value in metrics.values() if isinstance(value, Tensor)]
        with torch.no_grad():
            numbers = iter(torch.stack(tensors).tolist() if tensors else [])
        for step, metrics in waiting:
            for name, value in metrics.items():
                number = next(numbers) if isinstance(value, Tensor) else float(value)
                if not math.isfinite(number):
                    raise NotFinite(f"{name} became {number} at step {step:,}. Try a lower learning rate.")
                self._count(name, number)

    def row(self) -> dict[str, float]:
        self.settle()
        row = {name: total / count for name, (total, count) in self.sums.items()}
        self.sums = {}
        return row | self.returns()

    def returns(self) -> dict[str, float]:
        if not self.episodes:
            return {}
        # Weighted by length, this is the area under the learning curve; unweighted, short episodes would swamp it.
        mean = self.area / self.area_steps
        return {
            "charts/episodes": self.episodes,
            "charts/recent_return": fmean(self.recent),
            "charts/mean_return": mean,
        }

    def state_dict(self) -> dict[str, Any]:
        self.settle()
        return {**vars(self), "recent": list(self.recent)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state, recent=deque(state["recent"], self.recent.maxlen))

    def _count(self, name: str, value: float) -> None:
        entry = self.sums.setdefault(name, [0.0, 0])
        entry[0] += value
        entry[1] += 1
