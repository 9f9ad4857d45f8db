"""A program as JSON, text, SymPy, LaTeX, Python or PyTorch.

Of `programs`, it may import `data.py`, `listing.py` and `operations.py`.
"""
