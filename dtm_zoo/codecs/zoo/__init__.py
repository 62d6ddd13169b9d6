"""Finding, loading and saving models by name."""
