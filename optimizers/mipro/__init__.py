"""MIPROv2: Optimizing Instructions and Demonstrations for Multi-Stage Language Model Programs (arXiv:2406.11695)."""

from optimizers.mipro.method import Mipro

__all__ = ["Mipro"]
