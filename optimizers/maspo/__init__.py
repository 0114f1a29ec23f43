"""MASPO (arXiv:2605.06623): a beam search for each role in turn, rewarded by what its output does downstream."""

from optimizers.maspo.method import Maspo

__all__ = ["Maspo"]
