"""A progress bar on a terminal, and a plain line every ten seconds elsewhere."""

import sys
import time

from tqdm import tqdm

from .errors import say


class Progress:
    def __init__(self, total: int, done: int, unit: str) -> None:
        self._total, self._unit = total, unit
        self._shown = self._since = time.monotonic()
        self._done, self._paused = done, False
        scale = total >= 10_000
        self._bar = tqdm(total=total, initial=done, unit=f" {unit}", unit_scale=scale) if sys.stderr.isatty() else None

    def show(self, done: int, note: str) -> None:
        now = time.monotonic()
        if now - self._shown > 3 and not self._paused:  # the first pause is compilation, and says nothing of the pace
            self._since, self._done, self._paused = now, done, True
        self._shown = now
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(min(done, self._total) - self._bar.n)
        elif now - self._since >= 10 and done > self._done:
            rate = (done - self._done) / (now - self._since)
            pace = f"{rate:,.{0 if rate > 10 else 2}f} {self._unit}/s"
            left = tqdm.format_interval(max(0, self._total - done) / rate)
            say(f"{done:,}/{self._total:,} {self._unit}, {note}, {pace}, {left} left")
            self._since, self._done = now, done

    def say(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
