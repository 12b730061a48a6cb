"""Flags as people and `wandb agent` write them, and mistakes in them."""

import sys
from pathlib import Path

import pytest

import aclab
import ppo
from aclab.parsing import PRESETS
from aclab.scripts import ALGORITHMS
from helpers import ROOT, finish, read, script, small, start_script, tool, train


@pytest.mark.parametrize(
    ("argv", "name", "value"),
    [
        (["--gae_lambda=0.9"], "gae_lambda", 0.9),
        (["--gae-lambda", "9e-1"], "gae_lambda", 0.9),
        (["--recompute-advantages"], "recompute_advantages", True),
        (["--recompute-advantages", "--seed", "2"], "recompute_advantages", True),
        (["--anneal_lr=False"], "anneal_lr", False),
        (["--anneal-lr", "false"], "anneal_lr", False),
        (["--no-anneal-lr"], "anneal_lr", False),
        (["--total-timesteps", "1e6"], "total_timesteps", 10**6),
        (["--total_timesteps=1_000_000"], "total_timesteps", 10**6),
        (["--total_timesteps=1000000.0"], "total_timesteps", 10**6),
        (["--max_grad_norm=None"], "max_grad_norm", None),
        (["--n_step=None", "--gae_lambda=0.5"], "n_step", None),
        (["--n-step", "1e1"], "n_step", 10),
        (["--env_kwargs={'g': 9.8, 'size': (1, 2)}"], "env_kwargs", {"g": 9.8, "size": (1, 2)}),
        (["--env-kwargs", '{"is_slippery": false}'], "env_kwargs", {"is_slippery": False}),
    ],
)
def test_spellings(argv, name, value):
    parsed = getattr(aclab.parse(ppo.Args, argv), name)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("algorithm", "line", "message"),
    [
        ("ppo", "--gamma 1.5", "--gamma must be at least 0 and at most 1"),
        ("ppo", "--learning-rate nan", "--learning-rate must be"),
        ("ppo", "--learning-rate inf", "--learning-rate must be finite"),
        ("ppo", "--target-kl 0", "--target-kl must be finite and above 0"),
        ("ppo", "--num-envs 0", "--num-envs must be"),
        ("ppo", "--seed -1", "--seed must be"),
        ("ppo", "--gae-lamda 0.9", "Did you mean --gae-lambda"),
        ("ppo", "--n-step 3 --gae-lambda 0.9", "--gae-lambda has no effect unless --n-step is None"),
        ("ppo", "--kl-coef 1", "unless --objective is kl"),
        ("ppo", "--clone-updates 5", "unless --demos is given"),
        ("ppo", "--wandb-mode disabled --wandb-group g", "no effect"),
        ("ppo", "--preset nothing", "no preset 'nothing'"),
        ("ppo", "--device tpu", "--device tpu is not available"),
        ("ppo", "--env-id CartPol-v1", "Did you mean: `CartPole`"),
        ("ppo", "--env-id nowhere:Env-v0", "cannot import nowhere"),
        ("ppo", "--env-kwargs {'mass':1}", "mass"),
        ("ppo", "--resume nowhere", "not a run folder"),
        ("a2c", "--n-step 3", "unless --estimator is nstep or --critic-target is nstep"),
        ("a2c", "--estimator mc --gae-lambda 0.5", "no effect"),
        ("a3c", "--compile on", "no effect"),
        ("trpo", "--line-search False --max-backtracks 3", "no effect"),
        ("sac", "--alpha 0.1 --autotune", "unless --autotune is False"),
        ("onestep_ac", "--num-envs 2", "no flag --num-envs"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(algorithm, line, message):
    with pytest.raises(aclab.UserError, match=message):
        tool(algorithm, *line.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize("line", ["--seed 1.5", "--seed 1e999999999", "--anneal-lr maybe", "--env-kwargs [1]"])
def test_unreadable_values_are_refused(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        aclab.parse(ppo.Args, line.split())
    assert line.split()[0] in capsys.readouterr().err


def test_a_mistake_exits_with_one_line():
    assert (
        finish(start_script("ppo", ["--gamma=2"]), 1) == "error: --gamma must be at least 0 and at most 1, not 2.0.\n"
    )


@pytest.mark.parametrize(
    ("module", "env", "hint"),
    [
        ("mujoco", "Hopper-v5", r'with: pip install -e "\.\[mujoco\]"'),
        ("Box2D", "LunarLander-v3", r'with: pip install swig .* --no-build-isolation -e "\.\[box2d\]"'),
    ],
)
def test_a_missing_extra_gives_the_install_command(module, env, hint, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{module.lower()}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(aclab.UserError, match=hint):
        train("ppo", env)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_help_explains_the_flags(algorithm, capsys):
    with pytest.raises(SystemExit, match="0"):
        tool(algorithm, "--help")
    text = capsys.readouterr().out
    assert "the discount" in text and "hidden layer" in text


def test_a_flag_beats_its_preset():
    tuned = PRESETS["cartpole"]["ppo"]
    args = aclab.parse(ppo.Args, ["--total-timesteps=7"])
    assert (args.preset, args.total_timesteps, args.num_steps) == ("cartpole", 7, tuned["num_steps"])
    assert aclab.parse(ppo.Args, ["--preset=none"]) == ppo.Args(preset="none")


@pytest.mark.parametrize(
    ("algorithm", "line", "starts"),
    [
        ("td3", "--env-id Hopper-v5", 25_000),
        ("ddpg", "--env-id Hopper-v5 --total-timesteps 2e4", 5000),
        ("sac", "--env-id Hopper-v5 --total-timesteps 4000", 1000),
        ("td3", "--env-id Hopper-v5 --total-timesteps 2e4 --learning-starts 19000", 19_000),
        ("td3", "--env-id Pendulum-v1 --total-timesteps 2000", 1000),  # the preset's
    ],
)
def test_only_a_default_warm_up_is_cut_to_a_quarter_of_the_run(algorithm, line, starts):
    assert aclab.parse(script(algorithm).Args, line.split()).learning_starts == starts


@pytest.mark.parametrize(
    ("name", "algorithm"), [(name, key) for name, table in PRESETS.items() for key in table if key != "env_ids"]
)
def test_every_preset_is_a_valid_command_line(name, algorithm):
    kind, flags = script(algorithm).Args, PRESETS[name][algorithm]
    spelled = aclab.parse(kind, ["--preset=none", *(f"--{flag}={value}" for flag, value in flags.items())])
    preset = aclab.parse(kind, [f"--preset={name}"])
    assert [repr(getattr(preset, flag)) for flag in flags] == [repr(getattr(spelled, flag)) for flag in flags]


def test_an_environment_in_the_working_folder():
    Path("mine.py").write_text(
        (ROOT / "tests" / "toy_envs.py").read_text().replace("{kind.__name__}", "My{kind.__name__}")
    )
    output = finish(start_script("ppo", small("ppo", "mine:MyToy-v0"), PYTHONPATH=""))
    assert "preset none" in output and "Results: run" in output
    assert read("run", "summary.json")["eval/return"] == 3
