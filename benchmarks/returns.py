"""Train each cell of the returns table with `aclab sweep`, and update results/returns.json and returns.md.

Runs are kept under runs/returns, so the same command carries on after an interruption.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from fnmatch import fnmatch
from statistics import fmean
from typing import Any

import numpy as np
import tyro
import yaml
from scipy.stats import ttest_rel

from aclab.folder import RunFolder
from aclab.tools.figures import panels
from aclab.tools.results import series
from processes import HERE, RESULTS

RUNS = HERE.parent / "runs" / "returns"
FIRST_SEED = 11  # defaults and presets were tuned on seeds from 101 up


@dataclass(frozen=True)
class Cell:
    algorithm: str
    env_id: str
    steps: int
    target: float | None = None
    seeds: int = 5
    flags: dict[str, Any] = field(default_factory=dict)
    variant: str = ""  # names a departure from the default flags

    @property
    def name(self) -> str:
        return f"{self.env_id}/{self.algorithm}" + (f"+{self.variant}" if self.variant else "")


def row(env_id: str, steps: int, target: float | None, algorithms: str, seeds: int = 5, **flags: Any) -> list[Cell]:
    variant = flags.pop("variant", "")
    return [Cell(algorithm, env_id, steps, target, seeds, flags, variant) for algorithm in algorithms.split()]


MUJOCO = {
    "a2c": (1253, 1830, 1092),
    "ppo": (2609, 5784, 3589),
    "trpo": (2046, 4471, 3827),
    "ddpg": (1577, 10374),
    "td3": (3135, 9583),
    "sac": (2310, 9635),
}
CONTINUOUS = "mountaincar/continuous-v0"
WHITE: dict[str, Any] = {"noise_correlation": 0, "eval_every": 2500}
SHORT: dict[str, Any] = {"learning_starts": 5000, "anneal_lr": False}  # for cells that watch the start of learning
PAIRED: list[tuple[str, int, dict[str, Any]]] = [
    ("Pendulum-v1", 10_000, {"hidden_size": 256, "eval_episodes": 100}),
    ("HalfCheetah-v5", 30_000, {"learning_rate": 3e-4, **SHORT}),
]
CELLS = [
    *row("CartPole-v1", 100_000, 475, "ppo trpo"),
    *row("CartPole-v1", 200_000, 475, "a2c a3c onestep_ac"),
    *row("Acrobot-v1", 200_000, -90, "ppo trpo a2c onestep_ac"),
    *row("Pendulum-v1", 15_000, -165, "sac td3 ddpg", eval_episodes=100),
    *row("Pendulum-v1", 100_000, -180, "ppo trpo", eval_episodes=100),
    *row("Pendulum-v1", 300_000, -250, "a2c", eval_episodes=100),
    *row("Pendulum-v1", 100_000, -250, "onestep_ac", eval_episodes=100),
    *row("MountainCarContinuous-v0", 30_000, 90, "sac td3 ddpg"),
    *row("LunarLander-v3", 500_000, 240, "ppo"),
    # Nothing was tuned on these: discrete observations, and one sparse reward at the goal.
    *row("FrozenLake-v1", 100_000, None, "ppo trpo a2c onestep_ac", 3, eval_episodes=100),
    *row("FrozenLake8x8-v1", 100_000, None, "ppo trpo a2c onestep_ac", 3, eval_episodes=100),
    # benchmarks/demonstrate.py writes these datasets.
    *row("MountainCar-v0", 200_000, None, "ppo", eval_episodes=100),
    *row("MountainCar-v0", 200_000, -110, "ppo", eval_episodes=100, variant="demos", demos="mountaincar/scripted-v0"),
    *row("MountainCarContinuous-v0", 30_000, None, "sac", variant="white-noise", **WHITE),
    *row("MountainCarContinuous-v0", 15_000, 90, "sac", variant="white-noise+demos", demos=CONTINUOUS, **WHITE),
    *row("Hopper-v5", 30_000, None, "ddpg td3", 3, variant="small", hidden_size=64, eval_every=2500, **SHORT),
    *(
        cell
        for env_id, steps, flags in PAIRED
        for name in ("fp32", "bf16")
        for cell in row(env_id, steps, None, "ddpg td3 sac", 3, variant=name, precision=name, compile="on", **flags)
    ),
    *(
        Cell(algorithm, f"{name}-v5", 10**6 if len(targets) == 3 else 500_000, target, 5 if len(targets) == 3 else 3)
        for algorithm, targets in MUJOCO.items()
        for name, target in zip(("Hopper", "HalfCheetah", "Walker2d"), targets, strict=False)
    ),
]


def train(cell: Cell) -> dict[str, Any]:
    out = RUNS / cell.name
    out.mkdir(parents=True, exist_ok=True)
    flags = {"env_id": cell.env_id, "total_timesteps": cell.steps, "threads": 1, "eval_every": 0, **cell.flags}
    seeds = list(range(FIRST_SEED, FIRST_SEED + cell.seeds))
    parameters = {name: {"value": value} for name, value in flags.items()} | {"seed": {"values": seeds}}
    file = out / "sweep.yaml"
    file.write_text(yaml.safe_dump({"program": f"{cell.algorithm}.py", "method": "grid", "parameters": parameters}))
    command = [sys.executable, "-m", "aclab", "sweep", str(file), "--out", str(out), "--jobs=1"]
    subprocess.run(command, cwd=out, check=True, stdout=subprocess.DEVNULL)
    folders = [RunFolder(next(out.glob(f"seed={seed}__*"))) for seed in seeds]
    summaries, rows = [folder.read("summary.json") or {} for folder in folders], [folder.rows() for folder in folders]
    result: dict[str, Any] = {"seeds": seeds, "preset": folders[0].config()["args"]["preset"]}
    result["eval"] = [round(summary["eval/return"], 2) for summary in summaries]
    result["curves"] = [thinned(series(each, "charts/episodic_return"), cell.steps) for each in rows]
    if "eval_every" in cell.flags:
        for metric in ("eval/return", "critic/prediction", "critic/realised_return"):
            result[metric] = [series(each, metric)[1].round(1).tolist() for each in rows]
    return result


def thinned(curve: Any, total: int, points: int = 20) -> list[float]:
    """The mean training return in each twentieth of the run."""
    dense = np.interp(np.linspace(0, total, points * 50), *curve)
    return [float(f"{mean:.4g}") for mean in dense.reshape(points, -1).mean(1)]


def table(results: dict[str, Any]) -> str:
    lines = ["# Returns", "", "Written by `python benchmarks/returns.py`: see [the method](../../docs/benchmarks.md)."]
    lines += ["", "| Environment | Algorithm | Preset | Steps | eval/return | Aim | Training return | Each seed |"]
    lines += ["|---" * 8 + "|"]
    for cell in CELLS:
        if result := results.get(cell.name):
            mean, digits = fmean(result["eval"]), 2 if "Lake" in cell.env_id else 0
            aim = "" if cell.target is None else f"{cell.target:,}" + " (missed)" * (mean < cell.target)
            training = fmean(curve[-1] for curve in result["curves"])
            cells = [*cell.name.split("/"), result["preset"], f"{cell.steps:,}", f"**{mean:,.{digits or 1}f}**", aim]
            cells += [f"{training:,.{digits}f}", ", ".join(f"{score:.{digits}f}" for score in result["eval"])]
            lines.append(f"| {' | '.join(cells)} |")
    lines += precision_table(results)
    if missing := [cell.name for cell in CELLS if cell.name not in results]:
        lines += ["", f"Not measured: {', '.join(missing)}."]
    return "\n".join(lines) + "\n"


def precision_table(results: dict[str, Any]) -> list[str]:
    lines = ["", "| Environment | Pairs of runs | bf16's return minus fp32's, and its 95% paired t interval |"]
    lines += ["|---" * 3 + "|"]
    for env_id, *_ in PAIRED:
        names = [f"{env_id}/{algorithm}" for algorithm in ("ddpg", "td3", "sac")]
        names = [name for name in names if {f"{name}+bf16", f"{name}+fp32"} <= results.keys()]
        if names:
            bf16, fp32 = (np.ravel([results[name + end]["eval"] for name in names]) for end in ("+bf16", "+fp32"))
            low, high = ttest_rel(bf16, fp32).confidence_interval()
            lines.append(f"| {env_id} | {len(bf16)} | {(low + high) / 2:,.1f} ± {(high - low) / 2:,.1f} |")
    return lines


def plot(results: dict[str, Any]) -> None:
    figure, grid = panels("Training return with default flags: the mean of 5 seeds, and their range", 3, height=3.4)
    algorithms, lines = list(dict.fromkeys(cell.algorithm for cell in CELLS)), {}
    for axes, env_id in zip(grid, ("CartPole-v1", "Acrobot-v1", "Pendulum-v1"), strict=True):
        for cell in CELLS:
            if cell.env_id == env_id and cell.name in results and not cell.variant:
                curves, color = np.array(results[cell.name]["curves"]), f"C{algorithms.index(cell.algorithm)}"
                steps = (np.arange(curves.shape[1]) + 0.5) * cell.steps / curves.shape[1] / 1000
                (lines[cell.algorithm],) = axes.plot(steps, curves.mean(0), color=color)
                axes.fill_between(steps, curves.min(0), curves.max(0), color=color, alpha=0.12, linewidth=0)
        axes.set(title=env_id, xlabel="thousands of steps", xlim=(0, 100 if env_id == "Pendulum-v1" else None))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=8)
    figure.savefig(RESULTS / "curves.png", dpi=110)


def plot_overestimation(results: dict[str, Any]) -> None:
    figure, grid = panels("The critic's prediction and the discounted return that followed: Hopper-v5, 3 seeds", 2)
    for axes, algorithm in zip(grid, ("ddpg", "td3"), strict=True):
        for color, metric in (("C3", "critic/prediction"), ("C0", "critic/realised_return")):
            seeds = np.array(results.get(f"Hopper-v5/{algorithm}+small", {}).get(metric, [[np.nan]]))
            steps = 2.5 * np.arange(1, seeds.shape[1] + 1)
            axes.plot(steps, seeds.mean(0), color=color, label=metric)
            axes.fill_between(steps, seeds.min(0), seeds.max(0), color=color, alpha=0.15, linewidth=0)
        axes.set(title=algorithm, xlabel="thousands of steps")
    grid[1].sharey(grid[0])
    grid[0].legend()
    figure.savefig(RESULTS / "overestimation.png", dpi=110)


def main(cells: tuple[str, ...] = ("*",), jobs: int = os.process_cpu_count() or 1) -> None:
    """Train the cells whose names match these patterns, such as 'CartPole*' or '*/ppo'. Others keep their results."""
    stored = RESULTS / "returns.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    chosen = {cell.name: cell for pattern in cells for cell in CELLS if fnmatch(cell.name, pattern)}
    with ThreadPoolExecutor(jobs) as pool:
        running = {pool.submit(train, cell): name for name, cell in chosen.items()}
        for future in as_completed(running):
            results[running[future]] = future.result()
            entries = (f'  "{name}": {json.dumps(result)}' for name, result in sorted(results.items()))
            stored.write_text("{\n" + ",\n".join(entries) + "\n}\n")
            (RESULTS / "returns.md").write_text(table(results), encoding="utf-8")
    (RESULTS / "returns.md").write_text(table(results), encoding="utf-8")
    plot(results)
    plot_overestimation(results)


if __name__ == "__main__":
    tyro.cli(main)
