"""Files in the style of rl_games, written for these tests."""

from pathlib import Path

from canter.core.settings import merge
from canter.experiment.files import format_yaml, parse_yaml

PPO = """\
params:
  seed: 3
  algo: {name: a2c_continuous}
  model: {name: continuous_a2c_logstd}
  network:
    name: actor_critic
    separate: False
    space:
      continuous:
        mu_activation: None
        sigma_activation: None
        mu_init: {name: default}
        sigma_init: {name: const_initializer, val: -0.5}
        fixed_sigma: True
    mlp:
      units: [12, 8]
      activation: elu
      initializer: {name: default}
  config:
    name: sample
    env_name: Pendulum-v1
    device: cpu
    reward_shaper: {scale_value: 0.1}
    normalize_input: True
    normalize_value: True
    normalize_advantage: True
    gamma: 0.99
    tau: 0.95
    learning_rate: 5e-4
    lr_schedule: adaptive
    kl_threshold: 0.008
    grad_norm: 1.0
    truncate_grads: True
    entropy_coef: 0.01
    e_clip: 0.2
    clip_value: True
    num_actors: 4
    horizon_length: 8
    minibatch_size: 32
    mini_epochs: 2
    critic_coef: 4
    bounds_loss_coef: 0.1
    max_epochs: 2
    score_to_win: 100
"""

DISCRETE = {"algo.name": "a2c_discrete", "model.name": "discrete_a2c", "network.space": {"discrete": None}}
MULTI = {"algo.name": "a2c_discrete", "model.name": "multi_discrete_a2c", "network.space": {"multi_discrete": None}}
CENTRAL = {
    "config.central_value_config": {
        "minibatch_size": 16,
        "mini_epochs": 3,
        "learning_rate": 1e-3,
        "clip_value": True,
        "normalize_input": True,
        "network": {
            "name": "actor_critic",
            "central_value": True,
            "mlp": {"units": [10], "activation": "tanh", "initializer": {"name": "default"}},
        },
    }
}
SAC = {
    "algo.name": "sac",
    "model.name": "soft_actor_critic",
    "network.name": "soft_actor_critic",
    "network.separate": True,
    "network.log_std_bounds": [-5, 2],
    "network.space": {"continuous": None},
    "config": {"actor_lr": 1e-4, "critic_lr": 3e-4, "alpha_lr": 5e-3, "init_alpha": 1, "learnable_temperature": True},
    "config.batch_size": 16,
    "config.replay_buffer_size": 1000,
    "config.num_warmup_steps": 1,
}


def cnn(kind, *convs):
    layers = [dict(zip(("filters", "kernel_size", "strides", "padding"), conv, strict=True)) for conv in convs]
    return {"network.cnn": {"type": kind, "activation": "elu", "initializer": {"name": "default"}, "convs": layers}}


def rnn(name, **options):
    return {"network.rnn": {"name": name, "units": 6, "layers": 2, **options}}


def params(*changes):
    merged = merge(parse_yaml(PPO, "")["params"], *changes)
    for change in changes:
        merged["network"]["space"] = change.get("network.space", merged["network"]["space"])
    return merged


def write(*changes, name="file.yaml"):
    Path(name).write_text(format_yaml({"params": params(*changes)}))
    return name
