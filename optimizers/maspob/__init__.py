"""MASPOB (arXiv:2603.02630): a bandit over combinations of prompt variants, led by a graph-attention surrogate."""

from optimizers.maspob.embedding import Embedder, MiniLM
from optimizers.maspob.method import Maspob

__all__ = ["Embedder", "Maspob", "MiniLM"]
