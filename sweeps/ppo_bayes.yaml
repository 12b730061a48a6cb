name: ppo_bayes
description: A Bayesian search over PPO's settings. It needs W&B's server. Confirm its winner on other seeds.
project: aclab
program: algos/ppo.py
method: bayes
run_cap: 60
metric: {name: charts/mean_return, goal: maximize}
parameters:
  env_id: {value: Acrobot-v1}
  total_timesteps: {value: 100000}
  learning_rate: {distribution: log_uniform_values, min: 0.0001, max: 0.003}
  gae_lambda: {distribution: uniform, min: 0.5, max: 1.0}
  clip_coef: {distribution: uniform, min: 0.1, max: 0.4}
  seed: {values: [1, 2, 3, 4, 5]}
