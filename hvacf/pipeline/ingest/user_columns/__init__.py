"""Decides which attributes of users are stored, and in what form."""
