"""Limits on costs and on risk: multipliers steer what a planner proposes, and backups judge it."""
