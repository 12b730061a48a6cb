"""Between an environment's spaces and what networks use: flat observations, and actions in standard units."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray
from torch import Tensor, nn

from .errors import UserError

Array = NDArray[Any]
MAX_SIZE = 100_000  # inputs or outputs of a network


class Spaces:
    """An environment's two spaces, as networks see them.

    An observation is a float32 vector of `obs_size`, with discrete parts one-hot. A Box action is a vector of
    `action_size` in which -1 and 1 are the bounds, where there are two. Any other action is one index for each of its
    choices, and a network gives `action_size` logits for it.
    """

    def __init__(self, observation: gym.Space[Any], action: gym.Space[Any]) -> None:
        self.observation, self.action = observation, action
        parts = leaves(observation).values()
        for part in parts:
            _check_observation(part)
        self.obs_size = gym.spaces.flatdim(observation)
        self.continuous = isinstance(action, Box)
        self.bounded = False
        self.choices: Array = np.ones(0, np.int64)
        if isinstance(action, Box):
            self.low, self.high = action.low.ravel(), action.high.ravel()
            finite = (self.low > np.float64(-1e30)) & (self.high < np.float64(1e30))  # the largest float means "none"
            low, high = np.where(finite, self.low, -1).astype(float), np.where(finite, self.high, 1).astype(float)
            self.center, self.radius = (high + low) / 2, (high - low) / 2
            self.bounded, self.whole = bool(finite.all()), action.dtype.kind != "f"
            self.action_size = self.low.size
        elif isinstance(action, Discrete | MultiDiscrete | MultiBinary):
            counts = np.full(action.shape, 2) if isinstance(action, MultiBinary) else _counts(action)
            self.choices, self.start = np.ravel(counts).astype(np.int64), np.ravel(getattr(action, "start", 0))
            self.action_size = int(self.choices.size * self.choices.max())
        else:
            raise UserError(
                f"the action space {action} is not supported: use Box, Discrete, MultiDiscrete or MultiBinary."
            )
        if not 0 < self.obs_size <= MAX_SIZE or not 0 < self.action_size <= MAX_SIZE:
            raise UserError(
                f"{self} need {self.obs_size:,} inputs and {self.action_size:,} outputs; "
                f"each must be 1 to {MAX_SIZE:,}."
            )
        self.measured = np.concatenate([np.full(gym.spaces.flatdim(part), isinstance(part, Box)) for part in parts])
        self._box = isinstance(observation, Box)
        self._offset = not self.continuous and self.start.any()
        self._scalar = isinstance(action, Discrete)
        self._shape = (-1, *(action.shape or ()))

    def flatten(self, observation: Any) -> Array:
        """One observation as a new vector: an environment may reuse its own array."""
        if self._box:
            return np.array(observation, np.float32).ravel()
        return np.array(gym.spaces.flatten(self.observation, observation), np.float32)

    def decode(self, actions: Array) -> Any:
        """A batch of a policy's actions as a sequence of what `env.step` takes, each inside the action space."""
        if not self.continuous:
            actions = actions + self.start if self._offset else actions
            return actions.ravel().tolist() if self._scalar else actions.astype(self.action.dtype).reshape(self._shape)
        actions = np.minimum(np.maximum(self.center + self.radius * actions, self.low), self.high)
        actions = (actions.round() if self.whole else actions).astype(self.action.dtype).reshape(self._shape)
        return actions if self.action.shape else [np.asarray(action) for action in actions]

    def encode(self, actions: Array) -> Array:
        """The inverse of `decode`."""
        actions = np.reshape(actions, (len(actions), -1))
        if not self.continuous:
            return (actions - self.start).astype(np.int64)
        return ((actions.clip(self.low, self.high) - self.center) / np.where(self.radius, self.radius, 1)).astype("f")

    def fits(self, other: Spaces) -> bool:
        """Whether observations have the same layout and actions the same meaning. Observations' bounds may differ."""

        def layout(spaces: Spaces) -> list[Any]:
            parts = leaves(spaces.observation)
            return sorted(
                (name, part.shape if isinstance(part, Box) else _describe(part)) for name, part in parts.items()
            )

        return layout(self) == layout(other) and self.action == other.action

    def __str__(self) -> str:
        return f"observations {self.observation} and actions {self.action}"

    def describe(self) -> list[Any]:
        """Plain data from which `rebuild` makes the spaces again, so that loading a run needs no environment."""
        return [_describe(self.observation), _describe(self.action)]

    @staticmethod
    def rebuild(description: list[Any]) -> Spaces:
        return Spaces(*map(_rebuild, description))


class SplitLogits(nn.Module):
    """[batch, action_size] → [batch, choices, options]. A choice with fewer options has its spare logits masked."""

    mask: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        spare = np.arange(spaces.choices.max(initial=0)) >= spaces.choices[:, None]
        self._shape, self._ragged = (-1, *spare.shape), bool(spare.any())
        self.register_buffer("mask", torch.from_numpy(spare) * -1e9, persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        logits = logits.reshape(self._shape)
        return logits + self.mask if self._ragged else logits


def leaves(space: gym.Space[Any], name: str = "observation") -> dict[str, gym.Space[Any]]:
    """The simple spaces inside a Dict or Tuple, by dotted name, in the order in which they are flattened."""
    if not isinstance(space, Dict | Tuple):
        return {name: space}
    parts = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
    return {path: leaf for key, part in parts for path, leaf in leaves(part, f"{name}.{key}").items()}


def _counts(space: Discrete | MultiDiscrete) -> Any:
    return space.n if isinstance(space, Discrete) else space.nvec


def _check_observation(space: gym.Space[Any]) -> None:
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        supported = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
        raise UserError(f"the observation space {space} is not supported: use {supported}.")
    if isinstance(space, Box):
        pixels = space.dtype == np.uint8 and space.low.ndim >= 2 and space.high.max() == 255
        if pixels or (space.low.ndim >= 3 and space.low.size > 4096):
            raise UserError(
                f"the observation space {space} is an image, which is not supported: observe features instead."
            )


def _describe(space: Any) -> list[Any]:
    if isinstance(space, Dict):
        return ["Dict", [[key, _describe(part)] for key, part in space.spaces.items()]]
    if isinstance(space, Tuple):
        return ["Tuple", [_describe(part) for part in space.spaces]]
    if isinstance(space, Box):
        return ["Box", space.low.tolist(), space.high.tolist(), space.dtype.name]
    if isinstance(space, MultiBinary):
        return ["MultiBinary", list(space.shape)]
    return [
        "Discrete" if isinstance(space, Discrete) else "MultiDiscrete",
        _counts(space).tolist(),
        space.start.tolist(),
    ]


def _rebuild(description: list[Any]) -> gym.Space[Any]:
    match description:
        case ["Dict", parts]:
            return Dict([(key, _rebuild(part)) for key, part in parts])
        case ["Tuple", parts]:
            return Tuple(map(_rebuild, parts))
        case ["Box", low, high, dtype]:
            return Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case ["MultiBinary", shape]:
            return MultiBinary(shape)
    kind, counts, start = description
    return Discrete(counts, start=start) if kind == "Discrete" else MultiDiscrete(counts, start=start)
