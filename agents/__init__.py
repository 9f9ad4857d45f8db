"""Agents with one interface, `act(obs, info=None)` and `reset(seed=None)`, and ways to compare them."""

from stepswarm.agents.base import Agent
from stepswarm.agents.baselines.learners.options import OptionsAgent
from stepswarm.agents.baselines.learners.q_learning import QLearningAgent
from stepswarm.agents.baselines.planners.cem import CEMAgent
from stepswarm.agents.baselines.planners.mcts import MCTSAgent
from stepswarm.agents.baselines.planners.model_based import ModelBasedAgent
from stepswarm.agents.baselines.planners.mppi import MPPIAgent
from stepswarm.agents.baselines.planners.rollout import RolloutAgent
from stepswarm.agents.baselines.planners.shooting import RandomShootingAgent
from stepswarm.agents.baselines.policy import PolicyAgent
from stepswarm.agents.baselines.random_agent import RandomAgent
from stepswarm.agents.baselines.value_iteration import ValueIterationAgent
from stepswarm.agents.evaluation.comparison import compare
from stepswarm.agents.evaluation.datasets import export_minari
from stepswarm.agents.evaluation.episodes import Episode, run_episode
from stepswarm.agents.evaluation.results import Comparison
from stepswarm.agents.evaluation.yardsticks import regrets
from stepswarm.agents.feedback_policy import FeedbackPolicy
from stepswarm.agents.pictures import plot_decision
from stepswarm.agents.rules.rule import Rule
from stepswarm.agents.swarm_agent import StepSwarmAgent
from stepswarm.planner.support.checks import NotApplicableError

__all__ = [
    "Agent",
    "CEMAgent",
    "Comparison",
    "Episode",
    "FeedbackPolicy",
    "MCTSAgent",
    "MPPIAgent",
    "ModelBasedAgent",
    "NotApplicableError",
    "OptionsAgent",
    "PolicyAgent",
    "QLearningAgent",
    "RandomAgent",
    "RandomShootingAgent",
    "RolloutAgent",
    "Rule",
    "StepSwarmAgent",
    "ValueIterationAgent",
    "compare",
    "export_minari",
    "plot_decision",
    "regrets",
    "run_episode",
]
