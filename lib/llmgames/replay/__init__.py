"""Matches played from the store: the requests that they still need, and the tables of those that ended."""
