"""Random shooting, CEM, MPPI and MCTS, on the swarm's simulators and budget.

Of `agents`, it may import `planning.py`.
"""
