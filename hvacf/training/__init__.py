"""Data loading, the trainer and its optimizer, model selection, checkpoints and distributed backends."""
