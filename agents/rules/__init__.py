"""A policy that a person can read: a short formula for each number of the action."""
