"""`dtm-zoo bench`: speed, beside a peer in the same run."""
