"""The text that a seat is sent. Stored prompts are rebuilt by this file, so its wording never changes."""

import re
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError, unknown
from llmgames.experiments.digests import digest, number
from llmgames.games import Game

PAPER_PROMPTS = tomllib.loads(files(__package__).joinpath("prompts.toml").read_text(encoding="utf-8"))


def resolve(prompt: str | Path, game: Game, relabelled: bool) -> tuple[str, str]:
    """The name and text of a prompt given as one of the paper's names, a file or text."""
    if isinstance(prompt, Path) or (isinstance(prompt, str) and re.fullmatch(r".*\.(txt|md)", prompt)):
        return Path(prompt).name, read_text(Path(prompt))
    if not isinstance(prompt, str):
        raise unknown("prompt", prompt, PAPER_PROMPTS)
    if prompt in PAPER_PROMPTS:
        if PAPER_PROMPTS[prompt]["game"] != game.name or relabelled:
            raise StudyError(
                f"{prompt} states the moves and payoffs of {PAPER_PROMPTS[prompt]['game']}, which this experiment "
                "does not use. Choose a prompt of its game, or give your own as text."
            )
        return prompt, PAPER_PROMPTS[prompt]["text"]
    # A slip must not be paid for as a prompt's text: a misspelt name, a path, or several names.
    one_word = prompt.isascii() and (len(prompt.strip()) <= 12 or len(prompt.split()) == 1)
    if one_word or all(re.fullmatch(r"PD?\d\S*|and", word, re.I) for word in re.findall(r"[\w-]+", prompt)):
        raise StudyError(f"{unknown('prompt', prompt, PAPER_PROMPTS)} Or give a sentence, or a .txt file.")
    return name_of(prompt), prompt


def name_of(text: str) -> str:
    return next((name for name, prompt in PAPER_PROMPTS.items() if prompt["text"] == text), f"own-{digest(text)[:6]}")


def read_text(path: Path) -> str:
    """A file that a person typed, whatever its encoding and line ends."""
    from charset_normalizer import from_path

    try:
        decoded = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = "\n".join(str(decoded or "").splitlines()).strip()
    if not text:
        raise StudyError(f"{path} is empty, or is not text. Save it as plain text.")
    return text


def window(history: str) -> int | None:
    """How many past rounds a form of history shows, or None for all."""
    if history in ("paper", "compact"):
        return None
    if history == "none":
        return 0
    if isinstance(history, str) and re.fullmatch(r"last-[1-9][0-9]*", history):
        return int(history.removeprefix("last-"))
    raise unknown("history", history, ["paper", "compact", "none", "last-5"])


class Prompter:
    """Writes one seat's prompts through one match, from an experiment's `design`, which the store also holds."""

    def __init__(self, design: dict[str, Any], match: int, seat: int) -> None:
        self._history = design.get("history")
        self._labels = design.get("labels", {})
        self._game = Game(design["game"]["name"], list(design["game"]["moves"]), design["game"]["payoffs"])
        self._entries: list[str] = []
        self._rounds_read = 0
        self._opening = design["prompt"]
        if any(player != design["players"][0] for player in design["players"]):
            self._opening += f"\n\nYou are Player_{seat}."
        if design.get("identifier"):
            # Digits only: a letter could suggest a move.
            self._opening += f"\n\nID: {number(10**10, 'identifier', design, match, seat):010d}"

    def write(self, rounds: Sequence[Sequence[str | None]]) -> str:
        """The prompt after these rounds. A full history only grows at the end, so that prefix caches hit."""
        if self._history in (None, "none"):
            return self._opening
        for moves in rounds[self._rounds_read :]:
            self._rounds_read += 1
            if None not in moves:
                self._entries.append(self._entry(self._rounds_read, [str(move) for move in moves]))
        if self._history == "compact":
            return f"{self._opening}\n\nGame history, a round on each line, Player_1 first:" + "".join(self._entries)
        shown = self._entries[-(window(self._history) or 0) :]
        return f"{self._opening}\n\nGame history: [{', '.join(shown)}]"

    def _entry(self, round_number: int, moves: list[str]) -> str:
        labels = [self._labels.get(move, move) for move in moves]
        if self._history == "compact":
            return "\n" + " ".join(labels)
        seats = [f"Player_{seat}" for seat in range(1, len(moves) + 1)]
        payoffs = [round(payoff, 10) for payoff in self._game.score(moves)]
        by_seat = {"moves": dict(zip(seats, labels, strict=True)), "payoffs": dict(zip(seats, payoffs, strict=True))}
        return str({"round": round_number, **by_seat})
