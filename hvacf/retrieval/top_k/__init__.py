"""Exact top-K search by dot product. `search.top_k` is the entry point."""
