"""Codecs, and loading them by name."""
