"""Keeping replies, and replaying experiments from them."""
