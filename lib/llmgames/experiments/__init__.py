"""Describing an experiment: its players, its prompts, and how a match goes and a reply is read."""
