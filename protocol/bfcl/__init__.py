"""BFCL rows, splits and scoring."""
