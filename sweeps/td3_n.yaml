name: td3_n
description: TD3 against n
project: aclab
program: algos/td3.py
method: grid
metric: {name: charts/mean_return, goal: maximize}
parameters:
  env_id: {value: Pendulum-v1}
  total_timesteps: {value: 12000}
  n_step: {values: [1, 3, 10, 30]}
  seed: {values: [1, 2, 3, 4, 5]}
