"""Downloads of Amazon's review datasets, and of the images that a catalogue links to."""
