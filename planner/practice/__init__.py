"""Learning a value and a policy where there is no chance, by walkers that practise from an episode's roots.

It may import `learning`, and what that may.
"""
