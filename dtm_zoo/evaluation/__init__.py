"""Scoring reconstructions."""
