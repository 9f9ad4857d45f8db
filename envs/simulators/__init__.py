"""Simulators for live envs. `choice.py` picks one, and `check.py` and `guard.py` hold it to the env.

`general.py` copies any env, in the child process of `isolation`; `compiled` compiles an ordinary one, and
`families` has those for envs that we know. It may import our envs and `inspection`.
"""
