"""A run outside the process that made it: loading, evaluating, filming, exporting and recording."""

import shutil
import sys
from pathlib import Path

import imageio_ffmpeg
import minari
import numpy as np
import onnxruntime
import pytest
from minari.data_collector import EpisodeBuffer

import aclab
import toy_envs
from aclab.scripts import ALGORITHMS
from aclab.spaces import leaves
from helpers import OFF_POLICY, ROOT, checkpoint, finish, read, run, small, start, tool, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def score(output):
    return float(output.split("eval/return: ")[1].split()[0])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_eval_repeats_the_runs_last_evaluation(algorithm, capsys):
    folder = train(algorithm, eval_episodes=5)
    capsys.readouterr()
    tool("eval", folder)
    assert score(capsys.readouterr().out) == pytest.approx(read(folder, "summary.json")["eval/return"], rel=1e-6)


def test_a_new_process_acts_as_the_run_did():
    folder = train("ppo", num_envs=1, eval_episodes=1)
    code = """
import aclab, gymnasium
agent, env = aclab.load("run"), gymnasium.make("toy_envs:Walk-v0")
obs, total, done = env.reset(seed=aclab.randomness.seeds(1, "evaluation")[0])[0], 0, False
while not done:
    obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
    total, done = total + reward, terminated or truncated
print(total)
"""
    assert float(finish(start("-c", code))) == pytest.approx(read(folder, "summary.json")["eval/return"], abs=1e-9)


def test_eval_flags(capsys):
    def scored(*flags):
        capsys.readouterr()
        tool("eval", *flags)
        return score(capsys.readouterr().out)

    assert scored(train("ppo", "Toy", run_dir="toy"), "--env-kwargs", "{'length': 7}", "--episodes=1") == 7
    assert scored(train("sac"), "--sample") == scored("run", "--sample") != scored("run")
    with pytest.raises(aclab.UserError, match="this environment has"):
        scored("toy", "--env-kwargs", "{'action': 'discrete'}")
    with pytest.raises(aclab.UserError, match="deterministic"):
        scored(train("td3", run_dir="td3"), "--sample")


@pytest.mark.parametrize("observation", [[1.0], [[1.0, 2], [3, 4]], "text", [np.nan, 0]])
def test_a_wrong_observation_is_refused(observation):
    with pytest.raises(aclab.UserError, match="expected one"):
        aclab.load(train("ppo")).act(observation)


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests" / "stored_runs").glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_runs_stored_by_earlier_releases_open_and_resume(folder):
    """`load` checks the agent's answers against those that the release saved."""
    shutil.copytree(folder, "run")
    assert aclab.load("run").act([0.0, 0.0]).shape == (2,)
    tool("report", "run")
    assert read(run(folder.name, ["--resume=run", "--total-timesteps=160"]), "summary.json")["global_step"] == 160


@pytest.mark.parametrize(
    ("algorithm", "flags"),
    [
        ("onestep_ac", {"actor_lr": 3e-5, "adam_eps": 1e-8, "norm_steps": None}),
        *((name, {"learning_rate": 3e-4, "anneal_lr": False}) for name in OFF_POLICY),
    ],
)
def test_a_run_that_is_older_than_a_flag_resumes_as_it_was_trained(algorithm, flags):
    shutil.copytree(ROOT / "tests" / "stored_runs" / "format-1" / algorithm, "run")
    args = read(run(algorithm, ["--resume=run", "--total-timesteps=160"]), "config.json")["args"]
    assert {name: args[name] for name in flags} == flags


def test_an_edited_script_works_only_when_it_is_named():
    source = (ROOT / "algos" / "ppo.py").read_text().replace("nn.ReLU()", "nn.SiLU()")
    Path("mine.py").write_text(source)
    finish(start("mine.py", *small("ppo")))
    finish(start("mine.py", "--resume=run", "--total-timesteps=160"))
    Path("run/mine.py").write_text("open('executed', 'w')")
    for attempt in (lambda: aclab.load("run"), lambda: tool("export", "run"), lambda: run("ppo", ["--resume=run"])):
        with pytest.raises(aclab.UserError, match="edited script, mine.py"):
            attempt()
    with pytest.raises(aclab.UserError, match="does not rebuild"):  # the weights fit, but compute something else
        aclab.load("run", ROOT / "algos" / "ppo.py")
    tool("eval", "run", "--script", "mine.py")
    tool("export", "run", "--script", "mine.py")
    assert Path("policy.onnx").exists() and not Path("executed").exists()


def test_a_run_folder_cannot_name_its_own_code_as_the_environment():
    config = train("ppo") / "config.json"
    config.write_text(config.read_text().replace("toy_envs:", "run.planted:"))
    Path("run/planted.py").write_text("open('executed', 'w')")
    for attempt in (lambda: tool("eval", "run"), lambda: run("ppo", ["--resume=run"])):
        with pytest.raises(aclab.UserError, match="never executed"):
            attempt()
    assert not Path("executed").exists()


def test_videos_need_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    folder = train("ppo", "CartPole-v1", capture_video=True, eval_episodes=1, wandb_mode="offline")
    tool("eval", folder, "--video", "./-odd name.mp4")
    (logged,) = folder.glob("wandb/latest-run/files/media/videos/**/*.mp4")
    for video in (folder / "videos" / "step-128.mp4", logged, Path("-odd name.mp4")):
        assert (
            imageio_ffmpeg.count_frames_and_secs(video.resolve())[0] == read(folder, "summary.json")["eval/length"] + 1
        )


def test_a_missing_renderer_is_reported_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(aclab.UserError, match=r"\.\[video\]"):
        train("ppo", "CartPole-v1", capture_video=True)
    assert not Path("run").exists()


SPACES = [("matrix", "discrete"), ("nested", "multidiscrete"), ("multibinary", "multibinary"), ("box", "unbounded")]
SPACES += [("scalar", "matrix"), ("discrete", "scalar"), ("multidiscrete", "integers"), ("nested", "matrix")]


@pytest.mark.parametrize(("algorithm", "spaces"), list(zip(ALGORITHMS, SPACES, strict=True)), ids=str)
def test_onnx_gives_the_same_actions(algorithm, spaces):
    agent = aclab.load(
        train(algorithm, "AnySpaces", env_kwargs=dict(zip(("observation", "action"), spaces, strict=True)))
    )
    tool("export", "run", "--out", "policy.onnx")
    space = agent.spaces.observation
    space.seed(0)
    observations = [space.sample() for _ in range(30)]

    def part(observation, name):
        for key in name.split(".")[1:]:
            observation = observation[int(key) if key.isdigit() else key]
        return observation

    feed = {name: np.array([part(obs, name) for obs in observations]) for name in leaves(space)}
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(["action"], feed)
    np.testing.assert_allclose(actions, [agent.act(obs) for obs in observations], atol=1e-4)
    assert actions.dtype == agent.spaces.action.dtype
    assert str(ROOT).encode() not in Path("policy.onnx").read_bytes()


@pytest.mark.parametrize(
    ("observation", "action"), [("nested", "matrix"), ("discrete", "multidiscrete"), ("matrix", "discrete")]
)
def test_a_recording_reads_back(observation, action):
    agent = aclab.load(train("ppo", "AnySpaces", env_kwargs={"observation": observation, "action": action}))
    tool("record", "run", "--dataset-id", "toy/mine-v0", "--episodes", 3)
    assert minari.load_dataset("toy/mine-v0").total_steps == 12
    steps = aclab.demonstrations("toy/mine-v0", agent.spaces, 0.9)
    expected = agent.spaces.decode(agent.acting("act")(steps.obs[:, 0]))
    np.testing.assert_allclose(agent.spaces.decode(steps.action[:, 0]), expected, atol=1e-4)
    assert steps.truncated.ravel().tolist() == [0, 0, 0, 1] * 3
    for name, message in (("toy/mine-v0", "exists"), ("../up-v0", "not a Minari dataset id")):
        with pytest.raises(aclab.UserError, match=message):
            tool("record", "run", "--dataset-id", name)


def foreign_dataset(env, episodes):
    """Written with Minari alone."""
    minari.create_dataset_from_buffers("other/expert-v0", [EpisodeBuffer(**episode) for episode in episodes], env=env)
    return "other/expert-v0"


def test_ppo_starts_from_the_cloned_policy_and_keeps_it():
    ends = {"rewards": [0.0], "terminations": [True], "truncations": [False]}
    episodes = [
        {"observations": np.float32([[side], [0]]), "actions": np.float32([[side]]), **ends} for side in (-1, 1)
    ]
    demos = foreign_dataset(toy_envs.Target(), episodes)
    agent = aclab.load(train("ppo", "Target", demos=demos, clone_updates=400))
    assert [agent.act([side]).item() for side in (-1, 1)] == pytest.approx([-1, 1], abs=0.25)


@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_demonstrations_enter_the_replay_buffer_once(algorithm):
    episode = {"observations": np.float32([[0], [1], [2]]), "actions": np.float32([[2], [-1]]), "rewards": [5.0, 6.0]}
    demos = foreign_dataset(toy_envs.Toy(), [episode | {"terminations": [False] * 2, "truncations": [False] * 2}] * 2)
    train(algorithm, "Toy", demos=demos)
    replay = checkpoint(run(algorithm, ["--resume=run", "--total-timesteps=130"]))["replay"]
    assert replay["added"] == 134 and replay["reward"][:5].tolist() == [5, 6, 5, 6, 1]
    assert replay["action"][:2].ravel().tolist() == [1, -0.5] and replay["successor"][:4].tolist() == [1, 1, 3, 3]
    with pytest.raises(aclab.UserError, match=r"Box\(-2.0, 2.0, \(1,\).*environment has.*Box\(-1.0, 1.0, \(2,\)"):
        train(algorithm, demos=demos, run_dir="mismatch")
    with pytest.raises(aclab.UserError, match="no local Minari dataset"):
        train(algorithm, demos="nothing-v0", run_dir="missing")
