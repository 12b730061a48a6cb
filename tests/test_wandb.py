"""The real W&B client: offline, online against a stand-in server, and under `wandb agent`."""

import json
import sys
from pathlib import Path

import pytest
import wandb
import yaml

from helpers import ROOT, column, finish, read, rows, small, start, start_script, train
from wandb_server import Server


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.delenv("WANDB_SERVICE", raising=False)
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    yield server
    server.shutdown()


def offline_history(folder):
    (file,) = Path(folder, "wandb", "latest-run").glob("*.wandb")
    return json.loads(finish(start("-m", "wandb", "leet", "history", file, "--keys", "*", "--limit", "1000")))["rows"]


def assert_same_rows(history, folder):
    assert [{name: sent[name] for name in row} for sent, row in zip(history, rows(folder), strict=True)] == rows(folder)


def test_with_no_account_it_logs_offline_and_a_resumed_run_is_whole():
    assert "wandb sync run/wandb/offline-run-" in finish(start_script("ppo", small("ppo", wandb_mode=...)))
    assert_same_rows(offline_history("run"), "run")
    finish(start_script("ppo", ["--resume=run", "--total-timesteps=256"]))
    assert_same_rows(offline_history("run"), "run")


def test_logged_in_it_logs_online(server):
    assert f"W&B: {server.url}" in finish(start_script("ppo", small("ppo", wandb_mode=..., wandb_project="mine")))
    assert_same_rows(server.history[read("run", "config.json")["wandb_id"]], "run")
    assert "mine" in server.projects


@pytest.mark.parametrize("reason", ["no account", "flag", "variable"])
def test_an_offline_run_sends_nothing(reason, server, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    for name in ("HTTPS_PROXY", "https_proxy"):  # a request for any other host ends at the stand-in too
        monkeypatch.setenv(name, server.url)
    if reason == "no account":
        monkeypatch.delenv("WANDB_API_KEY")
    if reason == "variable":
        monkeypatch.setenv("WANDB_MODE", "offline")
    output = finish(start_script("ppo", small("ppo", wandb_mode="offline" if reason == "flag" else ...)))
    assert server.connections == 0
    assert "wandb sync" in output.splitlines()[-1]


@pytest.mark.parametrize("broken", ["init", "log"])
def test_a_failure_of_wandb_does_not_cost_the_run(broken, monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError("broken")

    monkeypatch.setattr(wandb if broken == "init" else wandb.Run, broken, fail)
    assert read(train("ppo", wandb_mode="offline"), "summary.json")["global_step"] == 128
    assert capsys.readouterr().err.count("W&B failed (broken)") == 1


def test_the_real_agent_runs_a_shipped_sweep(server):
    sweep = yaml.safe_load((ROOT / "sweeps" / "ppo_lambda.yaml").read_text())
    shrunk = {"gae_lambda": {"values": [0, 0.9]}, "seed": {"value": 3}, "total_timesteps": {"value": "1e2"}}
    shrunk |= {
        "anneal_lr": {"value": False},
        "target_kl": {"value": None},
        "env_kwargs": {"value": {"max_episode_steps": 9}},
    }
    Path("sweep.yaml").write_text(yaml.safe_dump(sweep | {"parameters": sweep["parameters"] | shrunk}))
    Path("algos").symlink_to(ROOT / "algos")
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    assert "sweep1" in finish(start("-m", "wandb", "sweep", "sweep.yaml", "--entity", "team"))
    finish(start("-m", "wandb", "agent", "team/aclab/sweep1", "--count", "2", PATH=path))
    runs = {read(folder, "config.json")["wandb_id"]: folder for folder in Path("runs").iterdir()}
    assert [read(runs[name], "config.json")["args"]["gae_lambda"] for name in ("trial2", "trial1")] == [0, 0.9]
    for name, folder in runs.items():
        assert_same_rows(server.history[name], folder)
        assert column(folder, sweep["metric"]["name"])
