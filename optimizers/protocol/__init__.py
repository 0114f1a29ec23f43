"""The commands: run, evaluate, aggregate, report and serve."""
