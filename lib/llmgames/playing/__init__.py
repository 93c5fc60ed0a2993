"""Paying for the replies that the store lacks."""
