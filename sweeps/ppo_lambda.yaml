name: ppo_lambda
description: PPO against GAE's lambda
project: aclab
program: algos/ppo.py
method: grid
metric: {name: charts/mean_return, goal: maximize}
parameters:
  env_id: {value: CartPole-v1}
  total_timesteps: {value: 100000}
  compile: {value: "on"}  # too short for `auto`, but a worker compiles once for all its trials
  gae_lambda: {values: [0, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 1]}
  seed: {values: [1, 2, 3, 4, 5]}
