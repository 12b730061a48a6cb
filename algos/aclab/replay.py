"""The replay buffer. It returns windows of consecutive transitions, and computes no target."""

from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from .envs import Transitions
from .errors import UserError
from .spaces import Array, Spaces


class Batch(NamedTuple):
    """Sampled transitions, each with the n - 1 that followed it. A window that is cut short repeats its last step."""

    obs: Tensor  # [batch, obs]
    action: Tensor  # [batch, action]
    reward: Tensor  # [n, batch]
    next_obs: Tensor  # [n, batch, obs]; next_obs[-1] is where each window ends
    valid: Tensor  # [n, batch]; False past the episode's end, or past the newest transition
    terminated: Tensor  # [batch]; whether the window ends in a termination


class Replay:
    """A ring of raw transitions. Each links to its successor, or to itself if it has none."""

    def __init__(
        self, spaces: Spaces, capacity: int, num_envs: int, rng: np.random.Generator, device: torch.device
    ) -> None:
        size, free = capacity * (8 * spaces.obs_size + 4 * spaces.action_size + 13), psutil.virtual_memory().available
        if size > free:
            raise UserError(
                f"a replay buffer of {capacity:,} needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
                "Lower --buffer-size."
            )
        if capacity < 2 * num_envs:
            raise UserError(f"--buffer-size must be at least twice --num-envs, not {capacity}.")
        self.capacity, self.added, self._rng, self._device = capacity, 0, rng, device
        self.columns: dict[str, Array] = {
            "obs": np.zeros((capacity, spaces.obs_size), np.float32),
            "action": np.zeros((capacity, spaces.action_size), np.float32),
            "reward": np.zeros(capacity, np.float32),
            "next_obs": np.zeros((capacity, spaces.obs_size), np.float32),
            "terminated": np.zeros(capacity, bool),
        }
        self._successor = np.zeros(capacity, np.int64)
        self._open = np.full(num_envs, -1)  # each environment's newest row, or -1 if its episode ended there

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, step: Transitions) -> None:
        """One step of each environment."""
        rows, running = self._write(step), self._open >= 0
        self._successor[self._open[running]] = rows[running]
        self._open = np.where(step.done, -1, rows)

    def add_episodes(self, steps: Transitions) -> None:
        """Whole episodes, one after another, as arrays of [time, 1, ...]."""
        if len(steps.reward) > self.capacity:
            raise UserError(
                f"the {len(steps.reward):,} demonstrated steps do not fit in --buffer-size {self.capacity:,}."
            )
        flat = Transitions(*(part[:, 0] for part in steps))
        rows = self._write(flat)
        self._successor[rows[:-1]] = np.where(flat.done[:-1], rows[:-1], rows[1:])

    def sample(self, batch_size: int, n: int) -> Batch:
        return self.windows(self._rng.integers(len(self), size=batch_size), n)

    def windows(self, first: Array, n: int) -> Batch:
        rows, valid = np.empty((n, len(first)), np.int64), np.ones((n, len(first)), bool)
        rows[0] = first
        for k in range(1, n):
            rows[k] = self._successor[rows[k - 1]]
            valid[k] = rows[k] != rows[k - 1]
        obs, action, reward, next_obs, terminated = self.columns.values()
        parts = (
            obs.take(first, 0),
            action.take(first, 0),
            reward[rows],
            next_obs.take(rows, 0),
            valid,
            terminated[rows[-1]],
        )
        return Batch(*(torch.from_numpy(part).to(self._device, non_blocking=True) for part in parts))

    def cut(self, envs: list[int]) -> None:
        """End these environments' episodes at the newest step, as a time limit would."""
        self._open[envs] = -1

    def state_dict(self) -> dict[str, Any]:
        filled = {name: column[: len(self)] for name, column in self._stored().items()}
        return {"added": self.added, "open": self._open, **filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self._open = state["added"], np.asarray(state["open"]).copy()
        for name, column in self._stored().items():
            column[: len(self)] = np.asarray(state[name])

    def _stored(self) -> dict[str, Array]:
        return {**self.columns, "successor": self._successor}

    def _write(self, step: Transitions) -> Array:
        rows = np.arange(self.added, self.added + len(step.reward)) % self.capacity
        for name, column in self.columns.items():
            column[rows] = getattr(step, name)
        self._successor[rows] = rows
        self.added += len(rows)
        return rows
