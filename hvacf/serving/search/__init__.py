"""Search across items, users and tags, and score explanations, after Ethan Rosenthal's "Embedding Everything"."""
