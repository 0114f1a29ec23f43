"""The search benchmark: methods against a simulated model on random landscapes, over real HTTP."""
