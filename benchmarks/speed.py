"""Time aclab beside its peers, on an otherwise idle Linux machine, and update results/speed.json and speed.md."""

import json
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import tyro

from cases import CASES
from processes import HERE, RESULTS, Process, launch, script

PARTS = ("environment", "acting", "update", "logging")


def rate(process: Process) -> float:
    """Steps/s in the second half, which a peer prints. Ours is by the wall clock, so logging counts."""
    if not (rows := process.rows):
        return float(process.last_line)
    first = next(row for row in rows if row["global_step"] >= rows[-1]["global_step"] / 2)
    # The last row's time includes the evaluation, so its own rate is used.
    tail = (rows[-1]["global_step"] - rows[-2]["global_step"]) / rows[-1]["charts/SPS"]
    return (rows[-1]["global_step"] - first["global_step"]) / (rows[-2]["wall_seconds"] - first["wall_seconds"] + tail)


def time_case(name: str, repeats: int) -> dict[str, Any]:
    case = CASES[name]
    sides: dict[str, Any] = {}
    # A short run would log far more often, for each step, than a real one; so log as a run of 200,000 steps does.
    flags = {
        "env_id": case.env_id,
        "total_timesteps": case.steps,
        "log_every": min(1000, case.steps // 10),
        **case.flags,
    }
    flags |= {"preset": "none", "compile": "on", "device": "cpu", "eval_every": 0, "eval_episodes": 1}
    ours = script(case.algorithm, **flags)
    with tempfile.TemporaryDirectory() as cache:

        def run(side: str, threads: int) -> Process:
            if side in case.peers:
                return launch([HERE / "peer.py", name, side, threads], cores=threads if side == "sbx" else 0)
            # The compiler keeps its cache in the temporary folder, so the first run is cold.
            command = [*ours, f"--threads={threads}", *["--precision=fp32"] * (side == "aclab fp32")]
            return launch(command, env={"TMPDIR": cache, **case.env})

        runs: dict[str, list[Process]] = {}
        for side in ("aclab", "aclab fp32", *case.peers):
            counts = (1, 2) if side == "sbx" else case.threads
            if side == "aclab fp32":
                if sides["aclab"]["precision"] == "fp32" or case.target == 1:
                    continue
                counts = (sides["aclab"]["threads"],)
            tried = {threads: run(side, threads) for threads in counts[::-1]}
            threads = max(tried, key=lambda count: rate(tried[count]))
            runs[side] = [tried[threads]]
            sides[side] = {
                "precision": tried[threads].config.get("precision", "fp32"),
                "threads": threads,
                "cold_seconds": round(next(iter(tried.values())).seconds, 1),
            }
        for side in [*runs] * (repeats - 1):  # in turn, so that a slow spell of the machine falls on every side
            runs[side].append(run(side, sides[side]["threads"]))
        for side, made in runs.items():
            sides[side] |= {
                "steps_per_second": [round(rate(each)) for each in made],
                "warm_seconds": round(median(each.seconds for each in made[1:]), 1) if repeats > 1 else None,
                "megabytes": round(made[-1].megabytes),
            }
        if case.target > 1:
            timed = [HERE / "breakdown.py", *ours, f"--threads={sides['aclab']['threads']}"]
            sides["aclab"]["microseconds"] = json.loads(launch(timed, env={"TMPDIR": cache}).last_line)
    return sides


def time_to_result(repeats: int) -> dict[str, Any]:
    ours = []
    for seed in range(1, 11):
        with tempfile.TemporaryDirectory() as cache:
            ours.append(launch(script("ppo", env_id="CartPole-v1", seed=seed), env={"TMPDIR": cache}))
    sides = {"aclab": ours, "sb3": [launch([HERE / "peer.py", "zoo"]) for _ in range(repeats)]}
    return {
        side: {
            "seconds": round(median(run.seconds for run in runs), 1),
            "returns": [run.rows[-1]["eval/return"] if run.rows else float(run.last_line) for run in runs],
            "megabytes": round(max(run.megabytes for run in runs)),
        }
        for side, runs in sides.items()
    }


def time_sweep() -> dict[str, Any]:
    """Its runs are kept under runs/, for `aclab report`."""
    out, file = Path(tempfile.mkdtemp(prefix="ppo_lambda__", dir=HERE.parent / "runs")), "sweeps/ppo_lambda.yaml"
    with tempfile.TemporaryDirectory() as cache:
        command = ["-m", "aclab", "sweep", HERE.parent / file, "--out", out, "--jobs=2", "--eval-every=0"]
        ours = launch(command, env={"TMPDIR": cache})
    summaries = [json.loads(path.read_text()) for path in out.glob("*/summary.json")]
    grid = "[(lam, seed) for lam in (0, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 1) for seed in range(1, 6)]"
    theirs = launch(
        ["-c", f"import multiprocessing, peer; multiprocessing.Pool(2).starmap(peer.sweep_trial, {grid}, 1)"]
    )
    own = sum(summary["wall_seconds"] for summary in summaries) / 2
    return {"aclab": round(ours.seconds, 1), "trials_per_core": round(own, 1), "sb3": round(theirs.seconds, 1)}


def table(results: dict[str, Any]) -> str:
    lines = ["# Speed", "", "Written by `python benchmarks/speed.py`: see [the method](../../docs/benchmarks.md).", ""]
    lines += [
        "| Case | Steps | Ratio | Aim | Side | Precision | Threads | Steps/s | Each run | Cold, s | Warm, s | Peak MB |"
    ]
    lines += ["|---" * 12 + "|"]
    for name, case in CASES.items():
        rates = {side: median(each["steps_per_second"]) for side, each in results.get(name, {}).items()}
        for side, speed in rates.items():
            each, ratio = results[name][side], speed / max(rates[peer] for peer in case.peers)
            cells = [name, f"{case.steps:,}", f"**{ratio:.2f}×**", f"{case.target}×"] if side == "aclab" else [""] * 4
            if side == "aclab fp32":
                cells[2] = f"{ratio:.2f}×"
            cells += [side.split()[0], each["precision"], each["threads"]]
            cells += [f"{speed:,.0f}", " / ".join(f"{one:,}" for one in each["steps_per_second"])]
            cells += [each["cold_seconds"], each["warm_seconds"] or "", each["megabytes"]]
            lines.append(f"| {' | '.join(map(str, cells))} |")
    if missing := [name for name in CASES if name not in results]:
        lines += ["", f"Not measured: {', '.join(missing)}."]
    if solved := results.get("time-to-result"):
        ours, sb3 = solved["aclab"], solved["sb3"]
        lines.append(
            f"\n**Time to a result:** `ppo.py --env-id CartPole-v1` takes {ours['seconds']} s and "
            f"{ours['megabytes']} MB, and reaches 475 on {sum(score >= 475 for score in ours['returns'])} of 10 seeds. "
            f"SB3 with RL Zoo's settings takes {sb3['seconds']} s: "
            f"**{sb3['seconds'] / ours['seconds']:.1f}×** (aim 3×)."
        )
    if sweep := results.get("sweep"):
        lines.append(
            f"\n**A sweep:** the 40 trials of `sweeps/ppo_lambda.yaml` take {sweep['aclab']} s on two cores "
            f"from a cold cache, {sweep['aclab'] / sweep['trials_per_core']:.2f}× their own time divided by the cores "
            f"(aim 1.15×). The same runs in SB3 take {sweep['sb3']} s: "
            f"**{sweep['sb3'] / sweep['aclab']:.1f}×** (aim 6×)."
        )
    lines += ["", "## Where aclab's time goes", "", f"| Case | µs a step | {' | '.join(map(str.title, PARTS))} |"]
    lines += ["|---" * 6 + "|"]
    for name in CASES:
        if spent := results.get(name, {}).get("aclab", {}).get("microseconds"):
            total = sum(spent.values())
            lines.append(f"| {name} | {total:,.0f} | {' | '.join(f'{spent[part] / total:.0%}' for part in PARTS)} |")
    return "\n".join(lines) + "\n"


def main(cases: tuple[str, ...] = (*CASES, "time-to-result", "sweep"), repeats: int = 3) -> None:
    """Time these cases, and keep the stored results of the others."""
    stored = RESULTS / "speed.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for name in cases:
        whole = {"sweep": time_sweep, "time-to-result": lambda: time_to_result(repeats)}
        results[name] = whole[name]() if name in whole else time_case(name, repeats)
        print(name, results[name], flush=True)
        stored.write_text(
            "{\n" + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in results.items()) + "\n}\n"
        )
        (RESULTS / "speed.md").write_text(table(results), encoding="utf-8")


if __name__ == "__main__":
    tyro.cli(main)
