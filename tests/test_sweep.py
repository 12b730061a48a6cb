"""`aclab sweep`, and the sweep files that ship."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

import aclab
from aclab.scripts import import_script
from aclab.tools.sweep_file import SweepFile
from helpers import (
    ROOT,
    assert_same_run,
    checkpoint,
    finish,
    read,
    rows,
    small,
    start,
    start_with_a_device,
    survivors,
    tool,
    train,
    until,
)

FLAGS = small("ppo", run_dir=...)


def write(
    parameters="gae-lambda: {values: [0, 9e-1]}\nseed: {values: [1, 2]}", head="program: algos/ppo.py\nmethod: grid"
):
    Path("sweep.yaml").write_text(f"{head}\nparameters:\n  " + parameters.replace("\n", "\n  ") + "\n")
    return Path("sweep.yaml")


def sweep(*flags, **env):
    return start("-m", "aclab", "sweep", "sweep.yaml", "--out", "out", "--jobs=2", *FLAGS, *flags, **env)


def folders():
    return sorted(path.parent for path in Path("out").glob("*/config.json"))


def parsed(path, count=None):
    return [aclab.parse(import_script(trial.script).Args, trial.argv) for trial in SweepFile(path).trials({}, count)]


@pytest.mark.parametrize("path", sorted((ROOT / "sweeps").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_trial_of_a_shipped_file_parses(path):
    trials = parsed(path)
    assert len(trials) >= 20 and len({args.seed for args in trials}) >= 5
    assert not any(
        "-" in name for name in yaml.safe_load(path.read_text())["parameters"]
    )  # W&B matches keys to the config


def test_a_file_as_people_write_it():
    path = write(
        "learning-rate: {value: 3e-4}\ntotal_timesteps: {value: 1e6}\ncompile: {value: off}\n"
        "target_kl: {values: [None, null]}\nenv_kwargs: {value: {g: 1e1, name: 4x4}}"
    )
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    for args in parsed(path):
        assert (args.learning_rate, args.total_timesteps, args.compile, args.target_kl) == (3e-4, 10**6, "off", None)
        assert args.env_kwargs == {"g": 10, "name": "4x4"}


def test_a_random_search_is_in_range_and_extends_itself():
    spec = (
        "learning_rate: {distribution: log_uniform_values, min: 1e-5, max: 1e-1}\nseed: {min: 1, max: 3}\n"
        "num_steps: {distribution: q_uniform, min: 8, max: 32, q: 8}"
    )
    trials = parsed(write(spec, "program: ppo.py\nmethod: random"), 60)
    assert parsed(Path("sweep.yaml"), 5) == trials[:5]
    assert {args.seed for args in trials} == {1, 2, 3} and {args.num_steps for args in trials} == {8, 16, 24, 32}
    assert 20 < sum(1e-5 <= args.learning_rate < 1e-3 for args in trials) < 40


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"parameters": "gae_lamda: {values: [0.5]}"}, "Did you mean --gae-lambda"),
        ({"parameters": "gamma: {values: [0.5, 2]}"}, "trial --gamma=2.*--gamma must be"),
        ({"parameters": "gamma: {vals: [0.5]}"}, "`vals`.*Did you mean value"),
        ({"parameters": "gamma: [0.5]"}, "values: "),
        ({"parameters": "gamma: {min: 0.1, max: 0.5}"}, "in a grid"),
        ({"parameters": "n_step: {value: 1}\nn-step: {value: 2}"}, "given twice"),
        ({"parameters": "seed: {min: 1, max: 1000000000000}"}, "must have 1 to 100,000"),
        ({"parameters": "env_id: {values: [CartPole-v1, Nothing-v0]}"}, "cannot make Nothing-v0"),
        ({"parameters": "seed: {values: [1}"}, "cannot read"),
        ({"head": "program: algos/ppo.py\nmethd: grid"}, "Did you mean method"),
        ({"head": "program: algos/ppo.py\nmethod: bayes"}, "wandb agent"),
        ({"head": "program: algos/ppo.py\nmethod: random"}, "--count"),
        ({"head": "program: nothing.py\nmethod: grid"}, "no program nothing.py"),
    ],
)
def test_mistakes_are_named_before_any_trial_starts(file, message):
    with pytest.raises(aclab.UserError, match=message):
        tool("sweep", write(**file), "--out", "out")
    assert not Path("out").exists()


def test_trials_equal_the_script_run_alone_and_are_not_repeated():
    shutil.copy(ROOT / "algos" / "ppo.py", "mine.py")
    write(
        "gae-lambda: {values: [0, 9e-1]}\nseed: {values: [1, 2]}\ngamma: {values: [0.1, 0.2]}",
        "program: mine.py\nmethod: grid",
    )
    assert "All 4 trials are finished" in finish(sweep("--gamma", "0.8"))
    for folder in folders():
        args = read(folder, "config.json")["args"]
        assert_same_run(
            folder, train("ppo", run_dir=folder.name, gamma=0.8, seed=args["seed"], gae_lambda=args["gae_lambda"])
        )
    assert "4 finished, 0 to run" in finish(sweep("--gamma", "0.8"))
    with pytest.raises(aclab.UserError, match="--gamma is 0.8"):
        tool("sweep", "sweep.yaml", "--out", "out", *FLAGS, "--gamma=0.7")


@pytest.mark.parametrize(("fault", "message"), [("raise:70", "the simulator broke"), ("exit:70", "process died")])
def test_a_failed_trial_is_reported_and_the_rest_go_on(fault, message):
    write("total_timesteps: {values: [256, 64, 128]}")
    process = start(
        "-m",
        "aclab",
        "sweep",
        "sweep.yaml",
        "--out=out",
        "--jobs=1",
        *small("ppo", run_dir=..., total_timesteps=...),
        FAULT=fault,
    )
    output = finish(process, 1)
    assert message in output and "1 of 3 trials failed" in output
    assert [len(list(Path("out").glob(f"*/{name}.json"))) for name in ("summary", "failure")] == [2, 1]


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_a_stopped_sweep_leaves_no_process_and_resumes(how):
    write("seed: {values: [1, 2, 3]}")
    slow = {"total_timesteps": 640, "env_kwargs": {"delay": 0.002}}
    flags = [f"--{name}={value}" for name, value in slow.items()]
    process = sweep(*flags)
    until(lambda: any(map(rows, folders())) or process.poll())
    os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    finish(process, 130 if how == "ctrl-c" else -9)
    until(lambda: not survivors(process), 0.1 if how == "ctrl-c" else 20)
    assert 0 < max(checkpoint(folder)["global_step"] for folder in folders() if rows(folder)) < 640
    finish(sweep(*flags))
    assert_same_run(folders()[0], train("ppo", **slow))


def test_trials_may_start_processes_of_their_own_beside_other_trials():
    write("algorithm: {values: [a2c, a3c]}\nseed: {values: [1, 2]}", "program: aclab\nmethod: grid")
    argv = ["sweep", "sweep.yaml", "--out=out", "--jobs=1", *small("a2c", run_dir=..., device=...)]
    assert "All 4 trials" in finish(start_with_a_device("from aclab.cli import main; main()", *argv))


def test_a3c_says_when_it_cannot_fork():
    code = "torch.ones((), requires_grad=True).backward(); import a3c; a3c.main()"
    assert "new Python process" in finish(start_with_a_device(f"import torch; {code}", *small("a3c")), 1)


def slurm_is_up():
    return shutil.which("scontrol") and subprocess.run(["scontrol", "ping"], capture_output=True).returncode == 0


@pytest.mark.skipif(
    not os.environ.get("ACLAB_TEST_SLURM") or not slurm_is_up(), reason="set ACLAB_TEST_SLURM=1 where Slurm runs"
)
def test_a_preempted_slurm_job_resumes():
    write("seed: {values: [1, 2]}")
    slow = {"total_timesteps": 1600, "env_kwargs": {"delay": 0.005}}
    job = (
        finish(sweep("--slurm", *(f"--{name}={value}" for name, value in slow.items())))
        .split("Slurm job ")[1]
        .split(".")[0]
    )
    until(lambda: folders() and "seed=1" in folders()[0].name and rows(folders()[0]))
    subprocess.run(["scontrol", "requeue", f"{job}_0"], check=True)
    until(
        lambda: (
            subprocess.run(["scontrol", "update", f"job={job}_0", "StartTime=now"], capture_output=True).returncode == 0
        )
    )
    until(lambda: len(list(Path("out").glob("*/summary.json"))) == 2, 300)
    assert "resumed at" in Path("out", "logs", f"{folders()[0].name}.log").read_text()
    assert_same_run(folders()[0], train("ppo", **slow))
