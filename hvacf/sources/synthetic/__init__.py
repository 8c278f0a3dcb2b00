"""A synthetic dataset with drawn images and known user preferences."""
