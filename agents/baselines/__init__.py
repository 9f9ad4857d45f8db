"""The agents to compare with. The planners among them use the swarm's simulators and its `budget`."""
