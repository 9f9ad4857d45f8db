"""What other searches are built from. `envs` and `agents` reach `swarm` only through these names.

To run a swarm of your own, make a `Context` and set its budget, subclass `Guide`, and call
`Search(root, guide).step()`. To plan with no swarm, `replay` plans and `score` the result; or race
`FirstActions`, with a `RolloutPolicy` to follow them.
"""

from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.learning.controller import Controller
from stepswarm.planner.learning.feedback import Feedback
from stepswarm.planner.learning.memory import KIND, PROBABILITY, SOFTNESS, Filter
from stepswarm.planner.learning.network import FARTHEST
from stepswarm.planner.learning.observer import NEARNESS
from stepswarm.planner.racing.first_actions import FirstActions, RolloutPolicy
from stepswarm.planner.rollouts.action_range import ActionScale
from stepswarm.planner.rollouts.policies import random_policy, user_policy, user_value
from stepswarm.planner.rollouts.replay import draw_plans, replay
from stepswarm.planner.rollouts.rollout import StateBatch, rollout, score
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.swarm.cloning import Group
from stepswarm.planner.swarm.guide import Guide
from stepswarm.planner.swarm.history import NO_PARENT
from stepswarm.planner.swarm.proposals import Adaptive
from stepswarm.planner.swarm.search import Search
from stepswarm.planner.swarm.walkers import Walkers

__all__ = ["NO_LIMIT", "NO_PARENT", "Adaptive", "Context", "Group", "Guide", "Search", "Walkers"]
__all__ += ["ActionScale", "FirstActions", "Intention", "RolloutPolicy", "StateBatch"]
__all__ += ["draw_plans", "random_policy", "replay", "rollout", "score", "user_policy", "user_value"]
__all__ += ["FARTHEST", "KIND", "NEARNESS", "PROBABILITY", "SOFTNESS", "Controller", "Feedback", "Filter"]
