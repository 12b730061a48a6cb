"""Failures that are the user's to fix, and how a command reports them."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class UserError(Exception):
    """A failure whose message names the cause and the fix, so that a traceback would add nothing."""

    exit_code = 1


class NotFinite(UserError):
    """A NaN or an infinity reached the run."""


class Interrupted(UserError):
    """A signal stopped the run."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


@contextmanager
def command() -> Iterator[None]:
    """Decorate a `main` so that a UserError ends it with one message and a non-zero exit."""
    try:
        yield
    except UserError as error:
        say(str(error) if isinstance(error, Interrupted) else f"error: {error}")
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(130)
    finally:
        gc.freeze()  # or Python spends its last moments looking for garbage among torch's objects


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def install_hint(extra: str) -> str:
    # Box2D is built from source with SWIG, which an isolated build cannot run.
    install = "pip install swig setuptools && pip install --no-build-isolation" if extra == "box2d" else "pip install"
    return f'Install it from the aclab checkout with: {install} -e ".[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"this needs {module} ({first_line(error)}). {install_hint(extra)}") from error
