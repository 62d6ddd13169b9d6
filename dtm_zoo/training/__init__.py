"""Training a codec from a recipe."""
