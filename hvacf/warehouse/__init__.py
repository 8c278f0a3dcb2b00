"""The warehouse: its Delta tables, their locks, and the registry of models and runs."""
