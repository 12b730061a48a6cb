"""Independent random streams from one seed, and the state of the generators that a run draws from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seeds(seed: int, purpose: str, count: int = 1) -> list[int]:
    """Seeds unrelated to those of any other seed or purpose. With `seed + i`, runs 1 and 2 would share streams."""
    return np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode())).generate_state(count).tolist()


class Randomness:
    """`rng`, and the global generators of torch, NumPy and Python, which an environment may use too."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.rng, self._cuda = np.random.default_rng(0), device.type == "cuda"
        self.seed(seed, "training")

    def seed(self, seed: int, purpose: str) -> None:
        own, for_torch, for_numpy, for_python = seeds(seed, purpose, 4)
        self.rng.bit_generator.state = np.random.PCG64(own).state
        torch.manual_seed(for_torch)
        np.random.seed(for_numpy)
        random.seed(for_python)

    @contextmanager
    def aside(self, seed: int, purpose: str) -> Iterator[None]:
        """Draw from other streams, then carry on as if nothing had been drawn."""
        state = self.state_dict()
        self.seed(seed, purpose)
        try:
            yield
        finally:
            self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        name, key, *rest = np.random.get_state()
        return {
            "rng": self.rng.bit_generator.state,
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if self._cuda else None,
            "numpy": [name, np.asarray(key).tolist(), *rest],
            "python": random.getstate(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        torch.set_rng_state(state["torch"].clone())
        if self._cuda and state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"].clone())
        np.random.set_state(tuple(state["numpy"]))
        version, key, gaussian = state["python"]
        random.setstate((version, tuple(key), gaussian))
