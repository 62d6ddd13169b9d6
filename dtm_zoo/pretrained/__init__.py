"""Other people's encoders and codecs."""
