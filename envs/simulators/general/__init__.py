"""The simulator for any Python env: it steps a private copy, restored from snapshots."""
