"""Errors, safe writing, settings, recipes, the Hub and checkpoints."""
