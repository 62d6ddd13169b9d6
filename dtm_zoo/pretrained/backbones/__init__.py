"""Other people's 12.5 Hz codecs, behind the one interface that the merging codec needs."""
