"""`peer.py CASE LIBRARY THREADS` prints the steps/s of a peer's second half; `peer.py zoo` solves CartPole."""

import importlib
import sys
import time
from itertools import islice
from typing import Any

import torch

from cases import CASES, Case


def model_for(case: Case, library: str) -> Any:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    package = "sbx" if library == "sbx" else "sb3_contrib" if case.algorithm == "trpo" else "stable_baselines3"
    workers: Any = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    envs = make_vec_env(case.env_id, case.flags.get("num_envs", 1), **workers if case.flags.get("env_workers") else {})
    policy = "MultiInputPolicy" if "Dict" in case.env_id else "MlpPolicy"
    kind = getattr(importlib.import_module(package), case.algorithm.upper())
    return kind(policy, envs, verbose=1, seed=1, device="cpu", **case.arguments)


def steady_rate(case: Case, library: str) -> float:
    half = case.steps // 2
    if library == "plain":
        from plain_onestep import cartpole_steps

        steps = cartpole_steps()

        def learn() -> None:
            list(islice(steps, half))
    else:
        model = model_for(case, library)

        def learn() -> None:
            model.learn(half, reset_num_timesteps=False)

    learn()
    began = time.perf_counter()
    learn()
    return half / (time.perf_counter() - began)


def zoo_cartpole() -> float:
    """SB3's PPO with RL Zoo's settings for CartPole, and the mean of 10 deterministic episodes."""
    from stable_baselines3.common.evaluation import evaluate_policy

    arguments: dict[str, Any] = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    arguments |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    model = model_for(Case("ppo", "CartPole-v1", 0, {"num_envs": 8}, arguments), "sb3").learn(100_000)
    score: Any = evaluate_policy(model, model.get_env(), 10)[0]
    return float(score)


def sweep_trial(gae_lambda: float, seed: int) -> None:
    """One trial of sweeps/ppo_lambda.yaml, with the settings of aclab's CartPole preset."""
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    arguments: dict[str, Any] = {"n_steps": 128, "batch_size": 512, "n_epochs": 8, "gae_lambda": gae_lambda}
    model = model_for(
        Case("ppo", "CartPole-v1", 0, {"num_envs": 8}, arguments | {"learning_rate": lambda left: 2e-3 * left}), "sb3"
    )
    model.set_random_seed(seed)
    evaluate_policy(model.learn(100_000), model.get_env(), 10)


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[3]) if len(sys.argv) > 3 else 1)
    print(zoo_cartpole() if sys.argv[1] == "zoo" else steady_rate(CASES[sys.argv[1]], sys.argv[2]))
