"""Envs from PyPI, played unchanged at default settings, each beside a short rule."""
