"""Hashes that name experiments and draws. Stored replies depend on them, so they never change."""

import hashlib
import json


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def number(below: int, *parts: object) -> int:
    return int(digest(*parts), 16) % below
