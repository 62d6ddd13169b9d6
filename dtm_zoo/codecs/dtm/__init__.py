"""DTM-Codec and its fixed-rate twin."""
