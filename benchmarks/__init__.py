"""Timings against reference implementations, and accuracy on real data."""
