"""The speed cases: the same networks, batches and updates for each step, as aclab's flags and the peers' arguments."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Case:
    algorithm: str
    env_id: str
    steps: int  # the second half is timed, and should last a second or more on the fastest side
    flags: dict[str, Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    peers: tuple[str, ...] = ("sb3", "sbx")
    target: float = 1  # the ratio to reach against the fastest peer
    threads: tuple[int, ...] = (1,)  # each side is given its best of these
    env: dict[str, str] = field(default_factory=dict)


def ppo(env_id: str, steps: int, envs: int, length: int, epochs: int, batch: int, width: int = 64, **case: Any) -> Case:
    flags = {"num_envs": envs, "num_steps": length, "update_epochs": epochs, "num_minibatches": envs * length // batch}
    arguments = {"n_steps": length, "n_epochs": epochs, "batch_size": batch, "policy_kwargs": {"net_arch": [width] * 2}}
    return Case(
        "ppo",
        env_id,
        steps,
        flags | {"hidden_size": width, "layer_norm": False} | case.pop("flags", {}),
        arguments,
        **case,
    )


def off_policy(algorithm: str, env_id: str = "Hopper-v5", target: float = 2, **flags: Any) -> Case:
    arguments = {"learning_starts": 100, "batch_size": 256, "policy_kwargs": {"net_arch": [256, 256]}}
    flags = {"learning_starts": 100, **flags}
    return Case(algorithm, env_id, 2000, flags, arguments, target=target, threads=(1, 2))


CASES = {
    "ppo-cartpole": ppo("CartPole-v1", 102_400, 4, 128, 4, 128, target=5),
    "ppo-hopper": ppo("Hopper-v5", 24_576, 1, 2048, 10, 64, target=3),
    "a2c-cartpole": Case(
        "a2c", "CartPole-v1", 120_000, {"num_envs": 8, "num_steps": 5, "layer_norm": False}, {"n_steps": 5}, ("sb3",), 3
    ),
    "trpo-hopper": Case(
        "trpo",
        "Hopper-v5",
        32_768,
        {
            "num_envs": 2,
            "num_steps": 1024,
            "cg_steps": 15,
            "update_epochs": 10,
            "num_minibatches": 16,
            "layer_norm": False,
        },
        {"n_steps": 1024, "cg_max_steps": 15, "n_critic_updates": 10, "batch_size": 128},
        ("sb3",),
        2,
    ),
    "sac-hopper": off_policy("sac"),
    "td3-hopper": off_policy("td3"),
    "ddpg-hopper": off_policy("ddpg"),
    "onestep-cartpole": Case("onestep_ac", "CartPole-v1", 16_000, {}, peers=("plain",), target=3),
    # Unusual workloads, where the aim is only not to be slower.
    "ppo-humanoid": ppo("Humanoid-v5", 16_384, 4, 256, 10, 128),
    "ppo-64-envs": ppo("CartPole-v1", 262_144, 64, 128, 4, 2048),
    "ppo-slow-workers": ppo("extra_envs:Slow-v0", 8192, 8, 128, 4, 256, flags={"env_workers": True}),
    "ppo-wide": ppo("Pendulum-v1", 24_576, 8, 256, 4, 256, width=512, threads=(1, 2)),
    "ppo-dict": ppo("extra_envs:DictCartPole-v0", 65_536, 4, 128, 4, 128, peers=("sb3",)),
    "ppo-no-compiler": ppo("CartPole-v1", 40_960, 4, 128, 4, 128, env={"CXX": "no-compiler"}),
    "sac-no-compiler": replace(off_policy("sac", target=1), env={"CXX": "no-compiler"}),
    "sac-humanoid": off_policy("sac", "Humanoid-v5", target=1),
}
