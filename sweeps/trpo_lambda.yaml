name: trpo_lambda
description: TRPO against GAE's lambda
project: aclab
program: algos/trpo.py
method: grid
metric: {name: charts/mean_return, goal: maximize}
parameters:
  env_id: {value: Acrobot-v1}
  total_timesteps: {value: 50000}
  gae_lambda: {values: [0, 0.5, 0.8, 0.9, 0.95, 1]}
  seed: {values: [1, 2, 3, 4, 5]}
