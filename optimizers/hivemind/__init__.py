"""HiveMind (arXiv:2512.06432): Shapley credit picks the weakest prompt, and lessons are appended to it."""

from optimizers.hivemind.method import HiveMind

__all__ = ["HiveMind"]
