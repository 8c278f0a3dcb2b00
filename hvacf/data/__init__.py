"""Dataset arrays, column names, hashing and negative sampling."""
