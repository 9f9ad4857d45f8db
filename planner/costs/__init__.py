"""Limits on costs and on risk: multipliers make a planner propose play that suits them, and backups judge it."""
