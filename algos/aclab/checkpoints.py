"""What a checkpoint holds, and when the next one is due."""

import time
from typing import Any

from .envs import Envs
from .errors import NotFinite, UserError, say
from .folder import RunFolder


class Checkpoints:
    """`parts` holds everything with a state, by name. Without an `interval`, saving takes at most 1% of the time."""

    def __init__(self, folder: RunFolder, envs: Envs, interval: float | None) -> None:
        self.parts: dict[str, Any] = {"envs": envs}
        self._folder, self._envs, self._interval = folder, envs, interval
        self._schedule(0)

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self) -> None:
        began, step = time.monotonic(), self._envs.steps
        state = {name: part.state_dict() for name, part in self.parts.items()}
        for name, tensor in state["agent"].items():
            if not tensor.isfinite().all():
                raise NotFinite(f"{name} became NaN or infinite by step {step:,}. Try a lower learning rate.")
        self._folder.save({"global_step": step, "spaces": self._envs.spaces.describe(), **state})
        self._schedule(time.monotonic() - began)

    def restore(self, saved: dict[str, Any]) -> None:
        if saved["spaces"] != self._envs.spaces.describe():
            raise UserError(f"the environment now has {self._envs.spaces}, unlike the one in {self._folder.path}.")
        try:
            for name, part in self.parts.items():
                part.load_state_dict(saved[name])
        except (KeyError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise UserError(f"{self._folder.checkpoint} does not fit this script: {reason}") from error
        self._folder.rewind(saved)
        if restarted := self._envs.restarted:
            say(f"Replaying did not reach the saved state, so {len(restarted)} episodes start afresh.")
            for part in self.parts.values():
                if hasattr(part, "cut"):
                    part.cut(restarted)

    def _schedule(self, took: float) -> None:
        self._next = time.monotonic() + (max(60, 100 * took) if self._interval is None else self._interval)
