"""One Python process in a folder of its own, with its time and its peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"


@dataclass
class Process:
    seconds: float
    megabytes: float
    last_line: str
    rows: list[dict[str, float]]  # the metrics of the run that it made, if any
    config: dict[str, Any]  # and its config.json


def script(algorithm: str, **flags: Any) -> list[Any]:
    return [HERE.parent / "algos" / f"{algorithm}.py", *(f"--{flag}={value}" for flag, value in flags.items())]


def launch(command: list[Any], cores: int = 0, env: dict[str, str] | None = None) -> Process:
    """`cores` confines the process to so many: JAX has no other way to set its threads."""
    taskset = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        variables = os.environ | {"PYTHONPATH": str(HERE), "WANDB_MODE": "offline"} | (env or {})
        began = time.perf_counter()
        argv = [*taskset, sys.executable, *map(str, command)]
        process = subprocess.Popen(argv, cwd=folder, env=variables, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        text = output.read()
        if status:
            sys.exit(text)
        lines = [line for file in Path(folder).glob("runs/*/metrics.jsonl") for line in file.read_text().splitlines()]
        configs = [json.loads(file.read_text()) for file in Path(folder).glob("runs/*/config.json")]
    rows, config = list(map(json.loads, lines)), configs[0] if configs else {}
    return Process(seconds, usage.ru_maxrss / 1024, text.rstrip().rpartition("\n")[2], rows, config)
