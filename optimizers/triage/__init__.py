"""Triage: spends its rollouts on the rows that fail, grouped by the checker's cause."""

from optimizers.triage.method import Triage

__all__ = ["Triage"]
