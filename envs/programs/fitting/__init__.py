"""Fitting a given listing to data: its constants, its class heads, and views of the target.

Of `programs`, it may import `listing.py` and `operations.py`.
"""
