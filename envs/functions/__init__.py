"""`Function-v0`, its objective and the test functions.

It may import `inspection` and the loose modules at the top of `envs`, but no simulator.
"""
