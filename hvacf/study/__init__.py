"""The experiments of "A Fashion Item Recommendation Model in Hyperbolic Space", on any dataset."""
