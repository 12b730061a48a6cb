name: onestep_ac_n
description: The online actor-critic against n
project: aclab
program: algos/onestep_ac.py
method: grid
metric: {name: charts/mean_return, goal: maximize}
parameters:
  env_id: {value: CartPole-v1}
  total_timesteps: {value: 20000}
  n_step: {values: [1, 2, 4, 8, 16]}
  seed: {values: [1, 2, 3, 4, 5]}
