"""Trainable torch models, one per module. Each exports an embedder, which serves without torch."""
