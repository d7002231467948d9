"""Translates the settings of PPO and SAC."""

import math
from typing import Any

from canter.core.errors import CanterError
from canter.core.settings import Count, Fraction, Natural, NonNegative, Positive, merge
from canter.rlgames import networks
from canter.rlgames.reader import Section

_HUGE = 1e30


def _shared(params: Section) -> dict[str, Any]:
    config, shaper = params["config"], params["config"]["reward_shaper"]
    scale, shift = shaper.get("scale_value", float, 1.0), shaper.get("shift_value", float, 0.0)
    low, high = shaper.get("min_val", float, -_HUGE), shaper.get("max_val", float, _HUGE)
    params["env"].insist(concate_obs_groups=True)
    params["env"].remark("obs_groups", "the policy sees every group but the critic's. Set those with agent.privileged.")
    if logs := shaper.get("log_val", bool, False):  # log(x) is log(1 + (x - 1))
        shift, low, high = shift - 1 / scale, low - 1, high - 1
        shaper.remark("log_val", "is the same down to a shaped reward of 1, and stays finite below.")
    normalizes, raw_clip = config.get("normalize_input", bool, False), params["env"].get("clip_observations", Any, None)
    return {
        "network": networks.layers(params["network"], config.get("mixed_precision", bool, False)),
        "optimizer": "adam",
        "reward_shift": shift,
        "reward_scale": scale,
        "reward_log": logs,
        "normalize_rewards": False,
        "reward_clip": None if (low, high) == (-_HUGE, _HUGE) else [low, high],
        "normalize_observations": normalizes,
        "normalize_pixels": normalizes,
        "observation_clip": 5.0,
        "observation_epsilon": 1e-5,
        "raw_observation_clip": _finite(raw_clip),
        "agent_ids": False,
        "critic_sees": "policy",
    }


def _finite(limit: Any) -> Any:
    return None if limit == math.inf else limit


def _grad_norm(config: Section, default: float | None) -> float | None:
    return config.get("grad_norm", Positive, default) if config.get("truncate_grads", bool, False) else None


def _minibatch(config: Section, actors: int | None) -> int:
    if "minibatch_size" in config or "minibatch_size_per_env" not in config:
        return config.get("minibatch_size", Count)
    if actors is None:
        raise CanterError(f"{config.prefix}minibatch_size_per_env needs the number of envs. Pass --num-envs.")
    return actors * config.get("minibatch_size_per_env", Count)


def ppo(params: Section, actors: int | None, has_end: bool) -> dict[str, Any]:
    config, network = params["config"], params["network"]
    models = ("continuous_a2c_logstd", "continuous_a2c", "discrete_a2c", "multi_discrete_a2c")
    model = params["model"].choose("name", {name: name for name in models})
    continuous = model.startswith("continuous")
    config.insist(ppo=True, normalize_rms_advantage=False, zero_rnn_on_done=True, freeze_critic=False)
    config.insist(population_based_training=False, epochs_between_resets=0)
    config["features"].insist(soft_augmentation="None")
    config.get("use_action_masks", bool, False)  # masks count wherever an env gives them
    if not config.get("value_bootstrap", bool, True):
        config.remark("value_bootstrap", "time limits always bootstrap.")
    separate, clip = network.get("separate", bool, False), config.get("e_clip", Positive)
    agent = _shared(params) | networks.memory(network)
    agent |= {
        "gamma": config.get("gamma", Fraction),
        "gae_lambda": config.get("tau", Fraction),
        "rollout": config.get("horizon_length", Count),
        "minibatch_size": _minibatch(config, actors),
        "epochs": config.get("mini_epochs", Count),
        "clip": clip,
        "smooth_clip": config.get("use_smooth_clamp", bool, False),
        "value_coef": config.get("critic_coef", NonNegative),
        "value_clip": clip if config.get("clip_value", bool) else None,
        "entropy_coef": config.get("entropy_coef", float),
        "normalize_advantages": config.get("normalize_advantage", bool),
        "normalize_values": config.get("normalize_value", bool, False),
        "recompute_advantages": False,
        "bounds_coef": 0.0,
        "shared": not separate,
        "joint_optimizer": separate,
        "max_grad_norm": _grad_norm(config, None),
        "weight_decay": config.get("weight_decay", NonNegative, 0.0) or None,
        **_schedule(config, continuous, has_end),
    }
    for kind in ("discrete", "multi_discrete"):
        network["space"].get(kind, Any, None)
    if continuous:
        agent = merge(agent, _continuous(params, model))
    if network.get("name", str) == "resnet_actor_critic":
        agent |= {"shared": True, "joint_optimizer": False}
        wanted = [key for key in ("require_rewards", "require_last_actions") if network.get(key, bool, False)]
        if wanted and "rnn" in network:
            agent["feedback"] = True
            network.remark(wanted[0], "the last reward and action both go in, ahead of the MLP.")
    if config.get("central_value_config", Any, None) is not None:
        agent |= _central_value(config, agent, continuous, actors)
    if agent["memory"] != "none" or agent.get("critic_memory", "none") != "none":
        agent["sequence_length"] = config.get("seq_length", Count, 4)
    return agent


def _schedule(config: Section, continuous: bool, has_end: bool) -> dict[str, Any]:
    settings = {"learning_rate": config.get("learning_rate", Positive), "min_learning_rate": 1e-6}
    schedule = config.get("lr_schedule", str, "None")
    if schedule == "linear" and has_end:
        fades = config.get("schedule_entropy", bool, False)
        return settings | {"schedule": "linear", "final_entropy_coef": 1e-4 if fades else None}
    moments = {"legacy": "minibatch", "per_minibatch": "minibatch", "standard": "epoch"}
    if schedule == "adaptive":
        moment = moments.get(config.get("schedule_type", str, "legacy")) if continuous else "epoch"
        if moment:
            steering = {
                "adapt_every": moment,
                "kl_since": "epoch" if continuous else "update",
                "max_learning_rate": 1e-2,
            }
            return settings | {"schedule": "adaptive", "target_kl": config.get("kl_threshold", Positive), **steering}
    return settings | {"schedule": "constant"}


def _continuous(params: Section, model: str) -> dict[str, Any]:
    config = params["config"]
    settings = networks.gaussian(params["network"]["space"]["continuous"], model.endswith("logstd"))
    limit = {"bound": 1.1, "regularisation": 0.0}.get(config.get("bound_loss_type", str, "bound"))
    if limit is not None:
        settings |= {"bounds_coef": config.get("bounds_loss_coef", NonNegative, 0.0), "bounds_limit": limit}
    rescales, own_limit = config.get("clip_actions", bool, True), params["env"].get("clip_actions", Any, None)
    return settings | {"rescale_actions": rescales, "action_limit": _finite(own_limit)}


def _central_value(config: Section, agent: dict[str, Any], continuous: bool, actors: int | None) -> dict[str, Any]:
    central = config["central_value_config"]
    network = central["network"]
    network.get("central_value", bool, True)
    central.insist(freeze_critic=False)
    if central.get("weight_decay", NonNegative, 0.0) != (agent["weight_decay"] or 0.0):
        central.remarks.append(f"{central.prefix}weight_decay: the central critic takes the policy's.")
    own = networks.memory(network)
    settings = {key: value for key, value in own.items() if key not in agent and key != "memory_size"}
    if any(own.get(key, value) != value for key, value in agent.items() if key in ("memory_layers", "memory_position")):
        raise CanterError(f"{network.prefix}rnn must have the same layers and before_mlp as the policy's.")
    if (central.get("lr_schedule", str, "None") == "linear") != (agent["schedule"] == "linear"):
        raise CanterError(f"{central.prefix}lr_schedule must be linear if, and only if, the policy's is.")
    clip = central.get("e_clip", Positive, 0.2) if central.get("clip_value", bool) else None
    trains_own_head = config.get("use_experimental_cv", bool, continuous) and agent["shared"]
    return settings | {
        "shared": False,
        "joint_optimizer": False,
        "critic_sees": "privileged",
        "critic_network": networks.layers(network, central.get("mixed_precision", bool, False)),
        "critic_memory": own["memory"],
        "critic_memory_size": own.get("memory_size"),
        "critic_learning_rate": central.get("learning_rate", Positive),
        "critic_max_grad_norm": _grad_norm(central, 1.0) or _HUGE,
        "critic_epochs": central.get("mini_epochs", Count),
        "critic_minibatch_size": _minibatch(central, actors),
        "normalize_privileged": central.get("normalize_input", bool),
        "value_coef": 2.0,
        "value_clip": clip,
        "actor_value_coef": agent["value_coef"] if trains_own_head else None,
    }


def sac(params: Section, actors: int | None) -> dict[str, Any]:
    config, network, agent = params["config"], params["network"], _shared(params)
    if actors is None:
        raise CanterError("SAC's settings depend on params.config.num_actors. Set it, or pass --num-envs.")
    params["model"].choose("name", {"soft_actor_critic": None})
    network.insist(separate=True)
    if _finite(params["env"].get("clip_actions", Any, None)):
        raise CanterError("For SAC, Canter has no equivalent of params.env.clip_actions. Bound the env's actions.")
    network["space"].get("continuous", Any, None)
    for key in ("actor_betas", "critic_betas", "alphas_betas"):
        if config.get(key, tuple[float, float], (0.9, 0.999)) != (0.9, 0.999):
            raise CanterError(f"Canter has no equivalent of {config.prefix}{key}. Remove it.")
    rollout = config.get("num_steps_per_episode", Count, 1)
    warmup = config.get("num_warmup_steps", Natural, 1000) * rollout * actors
    updates = round(config.get("utd_ratio", Positive, 0) * actors) or config.get("num_updates_per_step", Count, 1)
    return agent | {
        "critic_network": agent["network"],
        "gamma": config.get("gamma", Fraction, 0.99),
        "n_step": 1,
        "recency": 0.0,
        "pessimism": 1.0,
        "rollout": rollout,
        "updates_per_step": updates / actors,
        "warmup_steps": config.get("num_warmup_frames", Natural, warmup),
        "capacity": config.get("replay_buffer_size", Count),
        "batch_size": config.get("batch_size", Count),
        "learning_rate": config.get("actor_lr", Positive),
        "critic_learning_rate": config.get("critic_lr", Positive),
        "critic_max_grad_norm": config.get("critic_grad_clip", float, 5.0) or None,
        "target_rate": config.get("critic_tau", Positive, 0.005),
        "actor_every": config.get("policy_frequency", Count, 2),
        "temperature": config.get("init_alpha", Positive),
        "learn_temperature": config.get("learnable_temperature", bool),
        "temperature_learning_rate": config.get("alpha_lr", Positive),
        "target_entropy": -config.get("target_entropy_coef", float, 1.0),
        "std_limits": [math.exp(bound) for bound in network.get("log_std_bounds", tuple[float, float])],
    }
