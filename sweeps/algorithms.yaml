name: algorithms
description: The on-policy algorithms on one task, each with its defaults
project: aclab
program: aclab
command: ["${env}", "${interpreter}", -m, "${program}", "${args}"]
method: grid
metric: {name: charts/mean_return, goal: maximize}
parameters:
  algorithm: {values: [onestep_ac, a2c, trpo, ppo]}
  env_id: {value: CartPole-v1}
  total_timesteps: {value: 50000}
  seed: {values: [1, 2, 3, 4, 5]}
