"""Rollouts with no cloning: of plans, of policies, and those that find the range of sensible actions."""
