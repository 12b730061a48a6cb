name: a2c_n
description: A2C against n, at one batch size and number of updates
project: aclab
program: algos/a2c.py
method: grid
metric: {name: charts/mean_return, goal: maximize}
parameters:
  env_id: {value: CartPole-v1}
  total_timesteps: {value: 100000}
  estimator: {value: nstep}
  n_step: {values: [1, 2, 4, 8, 16, 32, 64]}
  seed: {values: [1, 2, 3, 4, 5]}
