"""Do each job at its usual size and at a much larger one, on an otherwise idle machine, and write results/scale.md."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import aclab
from aclab.scripts import import_script, shipped
from processes import RESULTS, Process, launch, script

EAGER = {"compile": "off", "device": "cpu", "eval_every": 0}


def ppo_steps(steps: int) -> Process:
    return launch(script("ppo", total_timesteps=steps, **EAGER))


def sac_steps(steps: int) -> Process:
    flags = {"preset": "none", "learning_starts": 100, "updates_per_step": 0.02}  # rare updates keep this quick
    return launch(script("sac", total_timesteps=steps, **flags, **EAGER))


def ppo_envs(count: int) -> Process:
    return launch(script("ppo", num_envs=count, total_timesteps=5000 * count, **EAGER))


def report(count: int) -> Process:
    """Copies of one real run of 200 rows, relabelled as ten seeds of each setting."""
    with tempfile.TemporaryDirectory() as name:
        first, copies = Path(name, "first"), Path(name, "copies")
        launch(script("a2c", total_timesteps=25_600, run_dir=first, wandb_mode="disabled", **EAGER))
        config = json.loads((first / "config.json").read_text())
        for index in range(count):
            folder = shutil.copytree(first, copies / str(index), ignore=shutil.ignore_patterns("*.pt", "*.py"))
            config["args"] |= {
                "seed": index % 10,
                "gae_lambda": index // 10 % 10 / 10,
                "num_steps": 2 ** (index // 100),
            }
            (folder / "config.json").write_text(json.dumps(config))
        return launch(["-m", "aclab", "report", copies])


JOBS: list[tuple[str, Callable[[int], Process], int]] = [
    ("ppo on CartPole, steps", ppo_steps, 40_000),
    ("sac on Pendulum, 256×256, an update every 50 steps, steps", sac_steps, 10_000),
    ("ppo on CartPole, 5,000 steps each, environments", ppo_envs, 8),
    ("`aclab report`, runs", report, 100),
]


def replay() -> str:
    """A Hopper buffer of random numbers, inside a real run."""
    sac, sampling = import_script(shipped("sac")), []
    with tempfile.TemporaryDirectory() as folder:
        args: Any = sac.Args(env_id="Hopper-v5", run_dir=folder, wandb_mode="disabled", checkpoint_seconds=0)
        with aclab.Run(args) as run:
            buffer = run.replay(args.buffer_size)
            run.track(sac.Agent(run.spaces, args))
            run.continues()
            for buffer.added in (10_000, args.buffer_size):
                for column in buffer.columns.values():
                    column[: buffer.added] = np.random.default_rng(0).random(column[: buffer.added].shape)
                began = time.perf_counter()
                for _ in range(5000):
                    buffer.sample(256, 1)
                sampling.append((time.perf_counter() - began) / 5000)
            began = time.perf_counter()
            run.continues()  # a checkpoint is always due
            saving, size = time.perf_counter() - began, run.folder.checkpoint.stat().st_size
    return (
        f"**Replay:** sampling 256 Hopper transitions takes {1e6 * sampling[0]:.0f} µs from 10,000, and "
        f"{1e6 * sampling[1]:.0f} µs from a million. A checkpoint of the million ({size / 1e6:.0f} MB) takes "
        f"{saving:.2f} s, or {saving / 60:.1%} of the default interval (aim under 2%)."
    )


def main() -> None:
    lines = ["# Scale", "", "Written by `python benchmarks/scale.py`: see [the method](../../docs/benchmarks.md).", ""]
    lines += ["| Job, and what grows | Size | Seconds | Peak MB | 10× size | Seconds | Peak MB |", "|---" * 7 + "|"]
    for name, job, usual in JOBS:
        sizes = {size: job(size) for size in (usual, 10 * usual)}
        cells = (f"{size:,} | {each.seconds:.1f} | {each.megabytes:.0f}" for size, each in sizes.items())
        lines.append(f"| {name} | {' | '.join(cells)} |")
    text = "\n".join([*lines, "", replay(), ""])
    (RESULTS / "scale.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
