"""Rows that are conversations, played on BFCL's stateful backends."""
