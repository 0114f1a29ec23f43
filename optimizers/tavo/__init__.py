"""TAVO (OpenReview dkbQwUp9gW): credit for parts of a trajectory, put into words and turned into prompt rules."""

from optimizers.tavo.method import Tavo

__all__ = ["Tavo"]
