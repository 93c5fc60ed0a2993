"""What a model is, and how to get one reply from it."""
