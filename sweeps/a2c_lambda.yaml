name: a2c_lambda
description: A2C against GAE's lambda
project: aclab
program: algos/a2c.py
method: grid
metric: {name: charts/mean_return, goal: maximize}
parameters:
  env_id: {value: CartPole-v1}
  total_timesteps: {value: 100000}
  gae_lambda: {values: [0, 0.5, 0.8, 0.9, 0.95, 1]}
  seed: {values: [1, 2, 3, 4, 5]}
