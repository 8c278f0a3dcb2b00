"""Recommendations and search from a saved model and its serving index, without Spark or torch."""
