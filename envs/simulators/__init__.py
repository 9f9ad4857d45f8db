"""One module for each family of environment; choice.py picks among them."""
