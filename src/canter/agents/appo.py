"""Asynchronous PPO (Petrenko et al., 2020): PPO's loss on V-trace's advantages."""

from canter.agents.impala import VTrace
from canter.agents.ppo import PPO
from canter.core.settings import NonNegative


class APPO(VTrace, PPO):
    bounds_coef: NonNegative = 0.01
