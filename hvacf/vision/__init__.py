"""Image decoding and the Inception V3 encoder."""
