"""What is expected to follow a decision: its rollouts on fresh noise, and their summary for the user.

It may import `learning`, and what that may.
"""
