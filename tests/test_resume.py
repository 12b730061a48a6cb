"""Stopping a run in every way that one gets stopped, and carrying on."""

import errno
import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch

import aclab
from aclab.folder import RunFolder
from helpers import (
    EXACT,
    assert_same_run,
    checkpoint,
    column,
    finish,
    read,
    rows,
    run,
    small,
    start_script,
    survivors,
    train,
    until,
)

# Each keeps steps waiting between two updates, or state in its noise.
STATEFUL = {"a2c": {"estimator": "mc"}, "sac": {"n_step": 3, "noise_correlation": 0.9}}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir()}


def crash(algorithm, monkeypatch, fault="raise:50", error=RuntimeError, match=None, **flags):
    with monkeypatch.context() as patch, pytest.raises(error, match=match):
        patch.setenv("FAULT", fault)
        train(algorithm, **{"checkpoint_seconds": 0, **flags})


@pytest.mark.parametrize("algorithm", EXACT)
def test_kill_9_at_a_random_moment(algorithm):
    """With a checkpoint after every update, the kill often lands in the middle of writing one."""
    flags = {
        "total_timesteps": 400,
        "eval_every": 100,
        "env_kwargs": {"delay": 0.001},
        **STATEFUL.get(algorithm, {"n_step": 3}),
    }
    process = start_script(algorithm, small(algorithm, checkpoint_seconds=0, **flags))
    until(lambda: any(step > 180 for step in column("run", "global_step")) or process.poll())
    time.sleep(random.Random(algorithm).random() * 0.02)
    process.kill()
    finish(process, -9)
    assert not Path("run/summary.json").exists()
    assert_same_run(
        run(algorithm, ["--resume=run", "--checkpoint-seconds=99"]), train(algorithm, run_dir="whole", **flags)
    )


def test_rows_written_after_the_checkpoint_are_not_doubled(monkeypatch):
    crash("ppo", monkeypatch, checkpoint_seconds=99)
    assert rows("run") and checkpoint("run")["global_step"] == 0
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"global_st')
    assert_same_run(run("ppo", ["--resume=run"]), train("ppo", run_dir="whole"))
    assert not Path("run/failure.json").exists()


@pytest.mark.parametrize(("name", "workers"), [("SIGINT", True), ("SIGTERM", False)])
def test_a_signal_saves_the_run(name, workers):
    process = start_script("ppo", small("ppo", env_workers=workers, num_envs=1), FAULT=f"{name}:50")
    assert "Continue with --resume run" in finish(process, 128 + getattr(signal, name))
    assert checkpoint("run")["global_step"] == 64
    assert not survivors(process)
    assert_same_run(run("ppo", ["--resume=run"]), train("ppo", run_dir="whole", num_envs=1))


@pytest.mark.parametrize("env", ["CartPole-v1", "LunarLander-v3", "Hopper-v5"])
def test_a_larger_budget_extends_a_run(env):
    flags = {"anneal_lr": False, "log_every": 32, "eval_every": 128, "eval_episodes": 1}
    train("ppo", env, **flags)
    assert_same_run(
        run("ppo", ["--resume=run", "--total-timesteps=256"]),
        train("ppo", env, run_dir="whole", total_timesteps=256, **flags),
    )
    assert read("run", "summary.json")["global_step"] == read("run", "config.json")["args"]["total_timesteps"] == 256


def test_an_extended_run_keeps_its_warm_up():
    flags = {"anneal_lr": False, "log_every": 32, "eval_every": 128}
    train("td3", learning_starts=..., **flags)
    assert_same_run(
        run("td3", ["--resume=run", "--total-timesteps=256"]),
        train("td3", run_dir="whole", total_timesteps=256, learning_starts=128 // 4, **flags),
    )


def test_resuming_a_finished_run_trains_nothing():
    before = contents(train("ppo"))
    after = contents(run("ppo", ["--resume=run"]))
    assert all(
        before[Path("run", name)] == after[Path("run", name)]
        for name in ("checkpoint.pt", "metrics.jsonl", "summary.json")
    )


@pytest.mark.parametrize("algorithm", ["onestep_ac", "ppo", "td3"])
def test_an_episode_that_cannot_be_replayed_starts_afresh(algorithm, capsys):
    train(algorithm, env_kwargs={"replayable": False}, n_step=3)
    assert read(run(algorithm, ["--resume=run", "--total-timesteps=200"]), "summary.json")["global_step"] == 200
    assert "start afresh" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algorithm", "flags", "message"),
    [
        ("ppo", ["--resume=run", "--gamma=0.5"], "--gamma is 0.99 in run"),
        ("ppo", ["--resume=run", "--total-timesteps=10"], "can only grow"),
        ("a2c", ["--resume=run"], "a run of ppo.py"),
        ("ppo", ["--run-dir=run"], "not an empty folder"),
    ],
)
def test_a_run_is_not_changed_by_mistake(algorithm, flags, message):
    before = contents(train("ppo"))
    with pytest.raises(aclab.UserError, match=message):
        run(algorithm, flags)
    assert contents("run") == before


def test_the_same_command_twice_makes_two_folders():
    train("ppo", run_dir=...)
    assert len(list(train("ppo", run_dir=...).glob("toy_envs-Walk-v0__ppo__1__*"))) == 2


def test_two_processes_cannot_write_one_run():
    with RunFolder(train("ppo")).locked():
        assert "another process is writing run" in finish(start_script("ppo", ["--resume=run"]), 1)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty", "missing"])
def test_a_damaged_checkpoint_is_reported_and_nothing_is_destroyed(damage):
    path = train("ppo") / "checkpoint.pt"
    data = bytearray(path.read_bytes())
    data[data.index(checkpoint("run")["optimizer"]["mean"].numpy().tobytes())] ^= 1
    path.write_bytes({"truncated": data[:5000], "flipped": data}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    before = contents("run")
    for attempt in (lambda: run("ppo", ["--resume=run", "--total-timesteps=999"]), lambda: aclab.load("run")):
        with pytest.raises(aclab.UserError, match="checkpoint.pt"):
            attempt()
    assert contents("run") == before


def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    save = torch.save

    def fill(state, file):
        if state["global_step"] < 96:
            return save(state, file)
        with open("/dev/full", "wb", buffering=0) as full:
            file.write(b"half")
            return save(state, full)

    with (
        monkeypatch.context() as patch,
        pytest.raises(aclab.UserError, match=f"checkpoint.pt: {os.strerror(errno.ENOSPC)}"),
    ):
        patch.setattr(torch, "save", fill)
        train("ppo", checkpoint_seconds=0)
    assert checkpoint("run")["global_step"] == 64 and not list(Path("run").glob("*.partial"))
    assert_same_run(run("ppo", ["--resume=run"]), train("ppo", run_dir="whole"))


@pytest.mark.parametrize("algorithm", EXACT)
@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_nan_from_the_environment_names_its_source_and_step(algorithm, source, monkeypatch):
    step = 50 if algorithm == "onestep_ac" else 100
    crash(algorithm, monkeypatch, f"{source}:50", aclab.UserError, f"{source} at step {step}.*last good checkpoint")
    assert 0 < checkpoint("run")["global_step"] < step
    assert source in read("run", "failure.json")["error"]


@pytest.mark.parametrize("algorithm", EXACT)
def test_a_broken_loss_is_named_and_never_saved(algorithm, monkeypatch):
    flags = {"scale_returns": False} if algorithm not in ("ddpg", "td3", "sac") else {}
    crash(algorithm, monkeypatch, "huge:40", aclab.UserError, r"losses/\w+ became (inf|nan) at step \d+", **flags)
    assert all(tensor.isfinite().all() for tensor in checkpoint("run")["agent"].values())


def long_a3c(**env):
    process = start_script("a3c", small("a3c", total_timesteps=3000, env_kwargs={"delay": 0.002}), **env)
    until(lambda: rows("run") or process.poll())
    return process


def test_a3c_saves_on_ctrl_c_resumes_and_leaves_no_process():
    process = long_a3c()
    os.killpg(process.pid, signal.SIGINT)
    finish(process, 130)
    assert not survivors(process)
    saved, before = checkpoint("run")["global_step"], rows("run")
    assert 0 < saved < 3000
    run("a3c", ["--resume=run"])
    assert rows("run")[: len(before)] == before and rows("run")[-1]["global_step"] == 3000


def test_a3c_workers_do_not_outlive_a_killed_run():
    process = long_a3c()
    assert len(survivors(process)) == 3
    process.kill()
    finish(process, -9)
    until(lambda: not survivors(process), 10)


@pytest.mark.parametrize(
    ("fault", "message"), [("exit:40", r"worker \d died with exit code 3"), ("reward:40", r"in worker \d.*reward")]
)
def test_a3c_reports_a_failed_worker(fault, message, monkeypatch):
    crash("a3c", monkeypatch, fault, aclab.UserError, message, total_timesteps=1000)


def test_a_dead_environment_worker_is_reported(monkeypatch):
    crash("ppo", monkeypatch, "exit:50", aclab.UserError, "worker process died", env_workers=True)
