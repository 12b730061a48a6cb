"""Ways to run the scripts, and to look at what they leave."""

import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch

import aclab
from aclab import cli
from aclab.scripts import ALGORITHMS

ROOT = Path(__file__).parent.parent
OFF_POLICY = ("ddpg", "td3", "sac")
ON_POLICY = tuple(name for name in ALGORITHMS if name not in OFF_POLICY)
EXACT = tuple(name for name in ALGORITHMS if name != "a3c")  # those that one seed determines
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])

# Small enough to take a moment, large enough for several updates.
SMALL = {
    "onestep_ac": {},
    "a2c": {"num_envs": 2, "num_steps": 8},
    "a3c": {"num_envs": 2, "num_steps": 8, "n_step": 3},
    "trpo": {"num_envs": 2, "num_steps": 16, "update_epochs": 2, "num_minibatches": 2},
    "ppo": {"num_envs": 2, "num_steps": 16, "update_epochs": 2, "num_minibatches": 2},
    **{
        name: {"num_envs": 2, "learning_starts": 20, "batch_size": 16, "updates_per_step": 0.5, "buffer_size": 150}
        for name in OFF_POLICY
    },
}


def script(algorithm):
    return importlib.import_module(algorithm)


def words(**flags):
    return [f"--{name}={value}" for name, value in flags.items() if value is not ...]


def small(algorithm, env="Walk", **flags):
    """A command line for a tiny run on a toy environment. A flag given as ... is left out."""
    base = {
        "env_id": env if "-v" in env else f"toy_envs:{env}-v0",
        "total_timesteps": 128,
        "hidden_size": 16,
        "preset": "none",
    }
    base |= {
        "run_dir": "run",
        "wandb_mode": "disabled",
        "eval_episodes": 2,
        "eval_every": 0,
        "device": "cpu",
        "compile": "off",
    }
    return words(**base | SMALL[algorithm] | flags)


def run(algorithm, argv):
    args = aclab.parse(script(algorithm).Args, argv)
    if args.cpu_only and torch.cuda.is_available():  # the gradients of earlier tests would keep it from forking
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(script(algorithm).train, args).result()
    else:
        script(algorithm).train(args)
    return Path(args.resume or args.run_dir or "runs")


def train(algorithm, env="Walk", **flags):
    return run(algorithm, small(algorithm, env, **flags))


def tool(*argv):
    """The `aclab` command in this process, with a UserError left as it is."""
    with mock.patch.object(sys, "argv", ["aclab", *map(str, argv)]):
        cli.main.__wrapped__()


def start(*argv, **env):
    """Python, in a process group of its own."""
    return subprocess.Popen(
        [sys.executable, *map(str, argv)],
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def start_with_a_device(code, *argv):
    """Python in which torch has a stand-in for a GPU, which limits forking as a real one does."""
    setup = "import torch; torch.utils.backend_registration._setup_privateuseone_for_python_backend()"
    return start("-c", f"{setup * (not torch.cuda.is_available())}\n{code}", *argv)


def finish(process, code=0):
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return output


def start_script(algorithm, argv, **env):
    return start(ROOT / "algos" / f"{algorithm}.py", *argv, **env)


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def survivors(process):
    """The live processes that `process` started."""
    found = []
    for other in psutil.process_iter():
        try:
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                found.append(other)
        except OSError, psutil.Error:
            pass
    return found


def read(folder, name):
    return json.loads(Path(folder, name).read_text())


def rows(folder):
    return aclab.folder.RunFolder(folder).rows()


def column(folder, metric):
    return [row[metric] for row in rows(folder) if metric in row]


def checkpoint(folder):
    return torch.load(Path(folder, "checkpoint.pt"), weights_only=True)


def assert_same_run(first, second):
    """Bit for bit: every tensor of the two checkpoints, and every metric but the clock's."""

    def plain(value):
        if isinstance(value, dict):
            clock = ("seconds", "wall_seconds", "charts/SPS", "metrics_bytes")
            return {key: plain(item) for key, item in value.items() if key not in clock}
        if isinstance(value, list):
            return list(map(plain, value))
        return value.numpy().tobytes() if isinstance(value, torch.Tensor) else value

    assert plain(rows(first)) == plain(rows(second))
    assert plain(checkpoint(first)) == plain(checkpoint(second))


def steps_of(reward, terminated=None, truncated=None):
    """Transitions of [time, env] from lists or arrays, for the estimators."""
    reward = np.array(reward, float).reshape(len(reward), -1)
    terminated, truncated = (
        np.zeros(reward.shape, bool) if f is None else np.array(f, bool).reshape(reward.shape)
        for f in (terminated, truncated)
    )
    return aclab.Transitions(reward, reward, reward, reward, terminated, truncated, reward)


def spaces_of(observation="box", action="box"):
    import toy_envs

    return aclab.Spaces(toy_envs.SPACES[observation](), toy_envs.SPACES[action]())
