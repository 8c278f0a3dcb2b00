"""Embedders, exact top-K search, ranking metrics and evaluation."""
