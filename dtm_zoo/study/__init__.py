"""What the cuts are worth: the boundary study's tables of reconstruction and recognition."""
