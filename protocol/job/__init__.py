"""A job, and what a method plug-in is made of."""

from protocol.concurrency import together
from protocol.job.budget import Budget, BudgetSpent
from protocol.job.job import Job
from protocol.job.method import Method, Plan, Problem
from protocol.job.objective import Objective, mean_score
from protocol.models.fitting import Evidence
from protocol.rollout import Rollout, Trial
from protocol.team import Bundle

__all__ = [
    "Budget",
    "BudgetSpent",
    "Bundle",
    "Evidence",
    "Job",
    "Method",
    "Objective",
    "Plan",
    "Problem",
    "Rollout",
    "Trial",
    "mean_score",
    "together",
]
