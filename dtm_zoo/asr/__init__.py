"""The q1 transcriber: a language model that reads speech tokens."""
