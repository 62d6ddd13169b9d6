"""Tokens, their space, the .dtm format and vocabularies for language models."""
