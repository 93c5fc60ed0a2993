"""Who plays what: an experiment, its bots, and the prompts of a matrix game."""
