"""Readers for input files, downloads of public data, and a synthetic dataset."""
