"""Bytes that a person saved, as text."""

from charset_normalizer import CharsetMatch, from_bytes


def decoded(content: bytes) -> CharsetMatch | None:
    """UTF-8 wins whenever it fits, since by their looks alone a few symbols lose to their garbling in Windows-1252."""
    matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    return min(matches, key=lambda match: match.encoding != "utf_8", default=None)
