"""Agents with one interface, `act(obs, info=None)` and `reset(seed=None)`, and a way to run them."""

from stepswarm.agents.base import Agent
from stepswarm.agents.evaluation.episodes import Episode, run_episode
from stepswarm.agents.random_agent import RandomAgent
from stepswarm.agents.swarm_agent import StepSwarmAgent

__all__ = ["Agent", "Episode", "RandomAgent", "StepSwarmAgent", "run_episode"]
