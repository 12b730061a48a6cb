"""Finding and importing algorithm scripts: those that come with aclab, and a user's own."""

import hashlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from .errors import UserError

ALGORITHMS = ("onestep_ac", "a2c", "a3c", "trpo", "ppo", "ddpg", "td3", "sac")


def shipped(algorithm: str) -> Path:
    """A wheel puts the scripts in the package `aclab_algos`; in a checkout they are beside this package."""
    root = Path(__file__).resolve().parent.parent
    return (root / "aclab_algos" if (root / "aclab_algos").is_dir() else root) / f"{algorithm}.py"


def fingerprint(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def is_shipped(source: bytes, algorithm: str) -> bool:
    return algorithm in ALGORITHMS and fingerprint(source) == fingerprint(shipped(algorithm).read_bytes())


@cache
def import_script(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"aclab_script_{fingerprint(bytes(path.resolve()))[:12]}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UserError(f"there is no Python script at {path}.")
    if str(path.resolve().parent) not in sys.path:
        sys.path.append(str(path.resolve().parent))  # the script may import its neighbours
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if missing := [name for name in ("Args", "Agent", "train") if not hasattr(module, name)]:
        raise UserError(f"{path} is not an aclab script: it lacks {' and '.join(missing)}.")
    return module
