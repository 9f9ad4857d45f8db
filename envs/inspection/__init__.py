"""Reading any env without stepping it: its wrappers, its conventions, and what its code can reach.

Of `envs`, it may import only the loose modules at the top.
"""
