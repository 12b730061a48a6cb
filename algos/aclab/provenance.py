"""config.json: what produced a run, and what may differ when it is resumed."""

import os
import platform
import secrets
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from .errors import UserError, say
from .flags import OPERATIONAL, Flags, spell
from .folder import FORMAT, RunFolder, replacing
from .parsing import stored_args
from .scripts import fingerprint, is_shipped


class Provenance:
    def __init__(self, args: Flags) -> None:
        self.script = Path(getattr(sys.modules[type(args).__module__], "__file__", None) or "interactive.py")
        self._source = _source(self.script)
        self.config: dict[str, Any] = {
            "format": FORMAT,
            "algorithm": args.algorithm,
            "script": self.script.name,
            "script_sha256": fingerprint(self._source),
            "edited": not is_shipped(self._source, args.algorithm),
            "args": asdict(args),
            "env_kwargs_literal": repr(args.env_kwargs),  # JSON would turn tuples into lists, and keys into strings
            "versions": _versions(),
            "git_commit": _commit(self.script.parent),
            "command": sys.argv,
            "wandb_id": os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6),
        }

    def check_continues(self, folder: RunFolder, args: Flags) -> None:
        """Refuse unless `args` and this script describe the run in `folder`."""
        stored, before = folder.config(), asdict(stored_args(type(args), folder))
        if stored["edited"] and not self.config["edited"] and stored["script_sha256"] != self.config["script_sha256"]:
            raise UserError(
                f"{folder.path} was trained by an edited script, {stored['script']}. Resume it with that script."
            )
        for name, value in asdict(args).items():
            if name not in OPERATIONAL and name != "total_timesteps" and value != before[name]:
                raise UserError(
                    f"{spell(name)} is {before[name]} in {folder.path}, and cannot become {value} within one run."
                )
        if args.total_timesteps < before["total_timesteps"]:
            raise UserError(
                f"--total-timesteps of a run can only grow, and is {before['total_timesteps']:,} in {folder.path}."
            )

    def continue_from(self, folder: RunFolder, args: Flags) -> None:
        self.check_continues(folder, args)
        stored = folder.config()
        if stored["script_sha256"] != self.config["script_sha256"]:
            say(f"{self.script.name} has changed since this run began; the run folder keeps both versions.")
        self.config = {
            **stored,
            **{name: self.config[name] for name in ("device", "precision", "compiled") if name in self.config},
            "edited": stored["edited"] or self.config["edited"],
            "args": {**self.config["args"], "run_dir": stored["args"]["run_dir"], "resume": None},
        }
        if args.total_timesteps > (before := stored["args"]["total_timesteps"]):
            self.config["extended_from"] = [*stored.get("extended_from", []), before]

    def write(self, folder: RunFolder) -> None:
        folder.write("config.json", self.config)
        digest = fingerprint(self._source)
        name = self.script.name if digest == self.config["script_sha256"] else f"{self.script.stem}.{digest[:8]}.py"
        with replacing(folder.path / name) as file:
            file.write(self._source)


@cache
def _source(script: Path) -> bytes:
    """Read once: a sweep's worker goes on running the code that it imported, even if the file is edited."""
    return script.read_bytes() if script.is_file() else b""


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("aclab", "torch", "gymnasium", "numpy", "wandb", "mujoco"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip() or None
    except OSError:
        return None
