"""A pretrained codec's frames, merged into spans."""
