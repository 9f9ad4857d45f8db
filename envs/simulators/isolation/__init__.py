"""The child process in which the user's `step` and `reset` are simulated.

Start at `remote.py`, which calls functions in the child. `child.py` starts and stops the process, and
`host.py` runs in it. `mirror.py` and `updates.py` keep its env like the user's, by `transport.py`. In
the child, `files.py` sends ordinary writes nowhere, and `confinement.py` has the kernel refuse all others.
Of `simulators`, it may import `copy` and `base.py`.
"""
