"""`stepswarm list`: the agents, and the envs that have a hand-written kernel."""

import argparse

from stepswarm.agents.evaluation.entries.agents import AGENTS
from stepswarm.envs.simulators.choice import compiled_ids
from stepswarm.scripts.cli.shared.output import Answer


def list_names(arguments: argparse.Namespace) -> Answer:
    agents, envs = {name: summary for name, (_, summary) in AGENTS.items()}, compiled_ids()
    lines = ["Agents:", *(f"  {name:<16} {summary}" for name, summary in agents.items())]
    lines += ["", "Environments with a hand-written kernel:", *(f"  {name}" for name in envs)]
    lines += ["", "Any other Gymnasium environment has its own step compiled, or runs on a private copy."]
    return Answer({"agents": agents, "envs": envs}, "\n".join(lines))
