"""Saved models, gate decisions, stage results and published runs."""
