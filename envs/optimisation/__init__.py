"""`minimize`, and the guides that steer its swarms. It may import `functions` and `simulators`."""
