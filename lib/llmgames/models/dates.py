"""One date for chat templates that write today's, which would give an experiment another prompt each day."""

import re

# Stored replies were given on this date, so it never changes.
DATE = "2025-07-01"
# llama.cpp tells a template the date through these variables, here as JSON, and through the function strftime_now.
VARIABLES = {"date_string": '"01 Jul 2025"', "datetime": '"Jul 01 2025"'}
# Spelt out, since Python's strftime depends on the system and its language.
_DAY = {"F": DATE, "Y": "2025", "y": "25", "m": "07", "-m": "7", "d": "01", "-d": "1", "e": " 1"}
_WORDS = {"B": "July", "b": "Jul", "A": "Tuesday", "a": "Tue"}
_NOON = {"T": "12:00:00", "H": "12", "I": "12", "M": "00", "S": "00", "p": "PM"}


def is_dated(template: str) -> bool:
    """Whether a chat template asks for the date."""
    return bool(re.search(rf"\b(strftime_now|{'|'.join(VARIABLES)})\b", template))


def fixed(template: str) -> str:
    """The template with a strftime_now of its own, which hides llama.cpp's."""
    filters = "".join(f" | replace('%{code}', '{text}')" for code, text in (_DAY | _WORDS | _NOON).items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + template
