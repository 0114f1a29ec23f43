"""MAPRO (arXiv:2510.07475): judged prompts and hand-offs, and the joint choice that is most probable."""

from optimizers.mapro.method import Mapro

__all__ = ["Mapro"]
