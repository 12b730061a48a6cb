"""Demonstrations, read from and written to Minari datasets."""

import warnings
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np

from .envs import Transitions
from .errors import UserError, first_line, require
from .evaluation import Policy
from .loading import TrainedAgent
from .randomness import seeds
from .registry import Env
from .spaces import Spaces


def demonstrations(dataset_id: str, spaces: Spaces, gamma: float) -> Transitions:
    """A local dataset's episodes, one after another, as arrays of [time, 1, ...]."""
    minari = require("minari", "demos")
    try:
        dataset = minari.load_dataset(dataset_id)
    except FileNotFoundError as error:
        raise UserError(
            f"there is no local Minari dataset {dataset_id}. Make one with `aclab record`, or `minari download` it."
        ) from error
    except (ValueError, TypeError, KeyError, OSError, ImportError) as error:
        raise UserError(f"cannot read the Minari dataset {dataset_id}: {first_line(error)}") from error
    try:
        fits = spaces.fits(Spaces(dataset.observation_space, dataset.action_space))
    except UserError:
        fits = False
    if not fits:
        theirs = f"observations {dataset.observation_space} and actions {dataset.action_space}"
        raise UserError(f"the dataset {dataset_id} has {theirs}, but the environment has {spaces}.")
    episodes = [_transitions(episode, spaces, gamma) for episode in dataset.iterate_episodes() if len(episode.rewards)]
    if not episodes:
        raise UserError(f"the dataset {dataset_id} has no steps.")
    steps = Transitions(*(np.concatenate(parts)[:, None] for parts in zip(*episodes, strict=True)))
    for name, values in steps._asdict().items():
        if not np.isfinite(values).all():
            raise UserError(f"the dataset {dataset_id} has a NaN or infinite {name}.")
    return steps


def _transitions(episode: Any, spaces: Spaces, gamma: float) -> Transitions:
    reward = np.asarray(episode.rewards, np.float32).ravel()
    obs = np.array([spaces.flatten(_at(episode.observations, t)) for t in range(len(reward) + 1)])
    terminated, truncated = (np.array(flags, bool).ravel() for flags in (episode.terminations, episode.truncations))
    truncated[-1] |= not terminated[-1]  # a recording may simply stop
    discounted = np.array(list(accumulate(reward.tolist(), lambda so_far, r: gamma * so_far + r)), np.float32)
    return Transitions(obs[:-1], spaces.encode(episode.actions), reward, obs[1:], terminated, truncated, discounted)


def _at(observations: Any, t: int) -> Any:
    if isinstance(observations, dict):
        return {key: _at(part, t) for key, part in observations.items()}
    return tuple(_at(part, t) for part in observations) if isinstance(observations, tuple) else observations[t]


def record(agent: TrainedAgent, policy: Policy, dataset_id: str, episodes: int, seed: int) -> list[float]:
    """Write episodes of `policy` as a new local dataset, and give their returns."""
    minari = require("minari", "demos")
    try:
        version = minari.dataset.minari_dataset.parse_dataset_id(dataset_id)[2]
    except ValueError, TypeError:
        version = None
    if version is None:
        raise UserError(f"{dataset_id!r} is not a Minari dataset id, which looks like cartpole/expert-v0.")
    if minari.storage.get_dataset_path(dataset_id).exists():
        raise UserError(f"the dataset {dataset_id} exists. Choose another id, or remove it with `minari delete`.")
    env, spaces = agent.make_env(), agent.spaces
    limit = max(agent.args.eval_max_steps, (env.spec and env.spec.max_episode_steps) or 0)
    buffers = []
    for episode_seed in seeds(seed, "recording", episodes):
        obs, done = env.reset(seed=episode_seed)[0], False
        observations, steps = [spaces.flatten(obs)], list[tuple[Any, ...]]()
        while not done:
            action = spaces.decode(policy(observations[-1][None]))[0]
            obs, reward, terminated, truncated, _ = env.step(action)
            truncated = truncated or len(observations) == limit
            observations.append(spaces.flatten(obs))
            steps.append((action, float(reward), bool(terminated), bool(truncated)))
            done = terminated or truncated
        actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
        space, raw = spaces.observation, [gym.spaces.unflatten(spaces.observation, flat) for flat in observations]
        empty: Any = gym.vector.utils.create_empty_array(space, len(raw))
        stacked = gym.vector.utils.concatenate(space, raw, empty)
        columns = {
            "actions": np.array(actions),
            "rewards": rewards,
            "terminations": terminations,
            "truncations": truncations,
        }
        buffers.append(minari.data_collector.EpisodeBuffer(seed=episode_seed, observations=stacked, **columns))
    source = (
        {"env": env}
        if _has_json_spec(env)
        else {"observation_space": spaces.observation, "action_space": spaces.action}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Minari asks for an author, an address and a link
        about = f"{agent.args.algorithm} on {agent.args.env_id}, recorded by aclab"
        minari.create_dataset_from_buffers(
            dataset_id, buffers, algorithm_name=agent.args.algorithm, description=about, **source
        )
    env.close()
    return [sum(buffer.rewards) for buffer in buffers]


def _has_json_spec(env: Env) -> bool:
    """Minari stores the environment's spec, which fails for one that was registered with a class and not a string."""
    try:
        return bool(env.spec and env.spec.to_json())
    except ValueError, TypeError:
        return False
