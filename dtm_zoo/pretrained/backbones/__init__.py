"""Other people's low-rate codecs, behind the one interface that the merging codec needs."""
