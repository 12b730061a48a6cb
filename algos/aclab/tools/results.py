"""Run folders, gathered into settings: runs that differ in nothing but the seed."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..flags import OPERATIONAL
from ..folder import RunFolder
from ..spaces import Array
from .statistics import Estimate, interquartile_mean

SCORES = {"eval/return": "final evaluation return", "charts/mean_return": "mean return over training"}
IGNORED = (OPERATIONAL | {"seed", "env_id", "env_kwargs"}) - {"eval_episodes", "eval_max_steps"}


class Result:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, config = folder, folder.config()
        args = config["args"]
        self.seed, self.script = args["seed"], Path(config["script"]).stem
        self.task = args["env_id"] + (
            f" {json.dumps(args['env_kwargs'], sort_keys=True)}" if args["env_kwargs"] else ""
        )
        self.flags = {name: value for name, value in args.items() if name not in IGNORED}
        # Other code is another setting, and so is a run whose decay schedule was stretched halfway.
        self.flags |= {"code": config["script_sha256"][:8], "extended_from": str(config.get("extended_from", "none"))}
        self.summary = folder.read("summary.json") or {}
        self.status = "finished" if self.summary else "failed" if folder.read("failure.json") else "unfinished"
        self.curve = series(folder.rows(), "charts/episodic_return")


@dataclass
class Setting:
    script: str
    varied: dict[str, Any]  # the flags in which it differs from this script's other settings on the task
    runs: list[Result]

    @property
    def label(self) -> str:
        flags = (
            f"{name}={value:.12g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.varied.items()
        )
        return " ".join([self.script, *flags])

    def count(self, status: str) -> int:
        return sum(run.status == status for run in self.runs)

    def values(self, score: str) -> Array:
        return np.array([run.summary[score] for run in self.runs if score in run.summary], float)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {score: interquartile_mean(self.values(score)) for score in SCORES}

    def curve(self, points: int = 100) -> tuple[Array, Estimate] | None:
        """Over the finished runs, or else over the steps that all runs have reached, so no run drops out midway."""
        curves = [run.curve for run in self.runs if run.curve.size and (run.summary or not self.count("finished"))]
        if not curves:
            return None
        steps = np.linspace(min(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves), points)
        return steps, interquartile_mean(np.array([np.interp(steps, *curve) for curve in curves]), resamples=500)


def series(rows: list[dict[str, float]], metric: str) -> Array:
    """[steps, values]."""
    return np.array([(row["global_step"], row[metric]) for row in rows if metric in row]).reshape(-1, 2).T


def gather(paths: Sequence[Path]) -> tuple[dict[str, list[Setting]], list[str]]:
    """The settings of each task, and a note on each run that was left out."""
    groups: dict[tuple[str, str], dict[str, dict[int, Result]]] = defaultdict(lambda: defaultdict(dict))
    notes, results = [], []
    for path in sorted(set(_folders(paths))):
        try:
            results.append(Result(RunFolder(os.path.relpath(path))))
        except (UserError, KeyError, TypeError) as error:
            notes.append(f"Left out: {error}" if isinstance(error, UserError) else f"Left out: {path.name} is damaged.")
    for run in sorted(results, key=lambda run: run.status != "finished"):
        kept = groups[run.task, run.script][json.dumps(run.flags, sort_keys=True)].setdefault(run.seed, run)
        if kept is not run:
            notes.append(f"Left out: {run.folder.path} has the flags and seed of {kept.folder.path}.")
    if not groups:
        raise UserError(" ".join([f"there is no run in {', '.join(map(str, paths))}.", *notes[:3]]))
    tasks: dict[str, list[Setting]] = defaultdict(list)
    for (task, script), by_flags in sorted(groups.items()):
        members = [list(runs.values()) for runs in by_flags.values()]
        flags = [runs[0].flags for runs in members]
        names = dict.fromkeys(name for each in flags for name in each)
        varied = [name for name in names if len({repr(each.get(name)) for each in flags}) > 1]
        settings = [Setting(script, {name: runs[0].flags.get(name) for name in varied}, runs) for runs in members]
        tasks[task] += sorted(settings, key=lambda setting: [order(value) for value in setting.varied.values()])
    return dict(tasks), notes


def order(value: Any) -> tuple[int, Any]:
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def _folders(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise UserError(f"there is no folder {path}.")
        for folder, inside, files in os.walk(path):
            if "config.json" in files and "metrics.jsonl" in files:
                inside.clear()
                yield Path(folder).resolve()
