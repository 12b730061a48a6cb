"""Ctrl-C and SIGTERM, turned into a request that the run answers between two updates."""

import multiprocessing
import signal
import threading
from types import FrameType
from typing import Any

from .errors import Interrupted


class StopRequest:
    """Within this context `signal` is the number of the signal received, or 0. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.signal = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> StopRequest:
        if threading.current_thread() is threading.main_thread():
            # A sweep's worker ignores Ctrl-C: the sweep passes it on as SIGTERM.
            in_pool = multiprocessing.parent_process() and signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            wanted = [signal.SIGTERM] if in_pool else [signal.SIGINT, signal.SIGTERM]
            self._previous = {number: signal.signal(number, self._note) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.signal == number == signal.SIGINT:
            raise Interrupted("Stopped without a new checkpoint.")
        self.signal = self.signal or number
