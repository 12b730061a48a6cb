"""Filming an episode, with no display."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from .errors import UserError, first_line, install_hint, require
from .evaluation import Evaluator, Policy
from .folder import writing
from .registry import Env
from .spaces import Spaces


class Camera:
    """Making one renders a frame, so that a missing renderer is reported before any work is done."""

    def __init__(self, make: Callable[..., Env], spaces: Spaces, seed: int, max_steps: int) -> None:
        require("imageio_ffmpeg", "video")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._env = _Filmed(make(render_mode="rgb_array"))
        try:
            self._env.env.reset(seed=0)
            self._height, self._width, _ = np.shape(self._env.env.render())  # type: ignore[arg-type]
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            raise UserError(
                f"the environment's renderer is missing ({first_line(error)}). {install_hint('video')}"
            ) from error
        except Exception as error:  # each graphics library has errors of its own
            hint = "Without a display, MuJoCo needs MUJOCO_GL=egl or MUJOCO_GL=osmesa."
            raise UserError(f"the environment cannot render rgb_array frames ({first_line(error)}). {hint}") from error
        self._evaluator = Evaluator([self._env], spaces, seed, max_steps)

    def film(self, policy: Policy, path: Path) -> None:
        """Write the first evaluation episode as an MP4 file, a frame at a time."""
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            writer = require("imageio_ffmpeg", "video").write_frames(
                str(path.resolve()),
                (self._width, self._height),
                fps=self._env.metadata.get("render_fps", 30),
                macro_block_size=2,
                ffmpeg_log_level="error",
            )
            writer.send(None)
            self._env.sink = writer.send
            try:
                self._evaluator.score(policy, 1)
            finally:
                writer.close()

    def close(self) -> None:
        self._evaluator.close()


class _Filmed(gym.Wrapper[Any, Any, Any, Any]):
    sink: Callable[[Any], object]

    def reset(self, **kwargs: Any) -> Any:
        return self._shoot(self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        return self._shoot(self.env.step(action))

    def _shoot(self, result: Any) -> Any:
        self.sink(np.ascontiguousarray(self.env.render(), np.uint8))
        return result
