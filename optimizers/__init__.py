"""Optimization methods, one module each, and the commands that run them."""
