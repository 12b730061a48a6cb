"""The files of a run. Each is replaced whole or not at all, so a kill or a full disk destroys nothing."""

import json
import os
import re
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from filelock import FileLock, Timeout

from .errors import UserError, first_line

FORMAT = 1


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # torch.save wraps the system's error in its own
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"cannot write {path}: {cause.strerror}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def safe_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", text).strip(".-")[:80]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.metrics, self.checkpoint = self.path / "metrics.jsonl", self.path / "checkpoint.pt"

    @staticmethod
    def named(*parts: object) -> RunFolder:
        unique = f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        return RunFolder(Path("runs", "__".join(safe_name(str(part)) for part in (*parts, unique))))

    def check_unused(self) -> None:
        """Hidden files do not count: a run that was killed before it wrote its config.json left only those."""
        if self.path.is_file() or any(self.path.glob("[!.]*")):
            raise UserError(
                f"{self.path} is not an empty folder. Choose another --run-dir, or continue a run with --resume."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock")
            try:
                lock.acquire(timeout=1)
            except Timeout:
                raise UserError(f"another process is writing {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def write(self, name: str, content: dict[str, Any]) -> None:
        with replacing(self.path / name) as file:
            file.write(json.dumps(content, indent=2, default=repr).encode() + b"\n")

    def read(self, name: str) -> dict[str, Any] | None:
        try:
            content = json.loads((self.path / name).read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return None
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read {self.path / name}: {error}.") from error
        if not isinstance(content, dict):
            raise UserError(f"{self.path / name} is damaged: it holds no JSON object.")
        return content

    def config(self) -> dict[str, Any]:
        config = self.read("config.json")
        if config is None or not {"format", "algorithm", "args"} <= config.keys():
            raise UserError(f"{self.path} is not a run folder: it has no config.json of aclab's.")
        if config["format"] != FORMAT:
            raise UserError(f"{self.path} has format {config['format']}, and this aclab reads {FORMAT}. Upgrade aclab.")
        return config

    def append(self, row: dict[str, float]) -> None:
        with writing(self.metrics), self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def rows(self) -> list[dict[str, float]]:
        """The metrics so far, less a last line that is still being written."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise UserError(f"{self.metrics} is damaged: {error}.") from error

    def save(self, state: dict[str, Any]) -> None:
        with writing(self.metrics), self.metrics.open("ab") as file:
            os.fsync(file.fileno())
            state = {"format": FORMAT, "metrics_bytes": file.tell(), **state}
        with replacing(self.checkpoint) as file:
            torch.save(_as_tensors(state), file)

    def load(self) -> dict[str, Any]:
        if not self.checkpoint.exists():
            raise UserError(f"{self.path} has no checkpoint.pt.")
        try:
            with zipfile.ZipFile(self.checkpoint) as archive:
                if archive.testzip():  # torch writes checksums and does not read them
                    raise ValueError("a checksum does not match")
            state: dict[str, Any] = torch.load(self.checkpoint, map_location="cpu", weights_only=True, mmap=True)
            if state["format"] != FORMAT:
                raise ValueError(f"its format is {state['format']}")
        except Exception as error:  # damage can surface as any error of zipfile, pickle or torch
            raise UserError(f"{self.checkpoint} is damaged ({first_line(error)}). Restore it from a copy.") from error
        return state

    def rewind(self, state: dict[str, Any]) -> None:
        """Drop the rows written after this checkpoint: the resumed run writes them again."""
        with writing(self.metrics), self.metrics.open("ab") as file:
            if file.tell() < state["metrics_bytes"]:
                raise UserError(f"{self.metrics} has lost rows since the checkpoint. Restore it from a copy.")
            file.truncate(state["metrics_bytes"])


def _as_tensors(value: Any) -> Any:
    """`weights_only=True` loads tensors and Python's own types, and nothing of NumPy's."""
    if isinstance(value, dict):
        return {key: _as_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_tensors(item) for item in value]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, torch.Tensor):
        return value.to("cpu", copy=True)  # another process may be writing it, which would break its checksum
    return value.item() if isinstance(value, np.generic) else value
