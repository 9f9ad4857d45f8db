"""Python's and NumPy's functions, on traced values. Of `compiled`, it may import `symbolic`."""
