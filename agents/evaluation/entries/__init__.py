"""From what a user calls an env or an agent to a way of building it, in any process.

Of `evaluation`, it may import `seeding.py`.
"""
