"""torch layers that several models share."""
