"""The messages that a seat is sent. Stored prompts are rebuilt by this file, so what it writes never changes."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from llmgames.experiments.digests import number
from llmgames.experiments.prompts import PAPER_PROMPTS, Prompt, name_of, prompt_of, window
from llmgames.games import Game, payoffs_of
from llmgames.models.question import Message, Question

Rounds = Sequence[Sequence[str | None]]
Said = Mapping[int, Sequence[str]]  # by round: the seat's own replies, a step at a time


def ten_digits(*name: object) -> str:
    """Digits only: a letter could suggest a move."""
    return f"{number(10**10, *name):010d}"


def steps(prompt: str | Prompt) -> int:
    return 1 if isinstance(prompt, str) else 1 + len(prompt.then)


def wants(prompt: str | Prompt, step: int) -> Literal["move", "weights", "text"]:
    if isinstance(prompt, str):
        return "move"
    return "text" if step < steps(prompt) or prompt.pattern else "weights" if prompt.stated else "move"


def _seats_differ(identity: dict[str, Any]) -> bool:
    first, *others = identity["players"]
    return (
        any(other != first for other in others)
        or isinstance(identity["prompt"], list)
        or "payoffs2" in identity["game"]
    )


def needs_telling(identity: dict[str, Any]) -> bool:
    """Whether only a history names the seats. The paper's prompts left it at that, as all did in formats 1 and 2."""
    own = isinstance(identity.get("prompt"), str) and name_of(identity["prompt"]) not in PAPER_PROMPTS
    named = identity.get("history") not in (None, "none") and len(identity["players"]) > 1
    return own and named and not _seats_differ(identity)


@lru_cache(maxsize=16)  # this and the next are the same in every match, and slow for a game of many moves
def _game(rules_as_json: str) -> Game:
    rules = json.loads(rules_as_json)
    return Game(rules["name"], rules["moves"], rules.get("payoffs"), rules.get("payoffs2"))


@lru_cache(maxsize=16)
def _payoffs(game: Game, labels: tuple[str, ...], second: bool) -> dict[str, dict[str, tuple[float, float]]]:
    ours, theirs = payoffs_of(game, 2 if second else 1), payoffs_of(game, 1 if second else 2)
    places = list(enumerate(labels))
    return {own: {other: (ours[i][j], theirs[j][i]) for j, other in places} for i, own in places}


class Prompter:
    """Writes one seat's questions through one match, from an experiment's identity, which the store also holds."""

    def __init__(
        self, identity: dict[str, Any], match: int, seat: int, told_seat: bool = True, salt: object = None
    ) -> None:
        self._salt = salt or identity  # what its random digits come from
        self._identity, self._match, self._seat, self._told_seat = identity, match, seat, told_seat
        self._prompt, self._form = prompt_of(identity, seat), identity.get("history")
        rules = identity["game"]
        self._labels = {move: identity.get("labels", {}).get(move, move) for move in rules["moves"]}
        self._game = _game(json.dumps(rules))
        self._lengths: list[tuple[int, int]] = []  # of the two lists below, before each round that was read
        self._entries: list[Any] = []  # one for each round that was not void
        self._conversation: list[Message] = []

    def question(self, rounds: Rounds, said: Said, step: int = 1) -> Question:
        """The request after these rounds. A full history only grows at the end, so that prefix caches hit."""
        while len(self._lengths) > len(rounds):  # back to an earlier round, without writing all before it again
            entries, said_so_far = self._lengths.pop()
            del self._entries[entries:], self._conversation[said_so_far:]
        for moves in rounds[len(self._lengths) :]:
            lengths = len(self._entries), len(self._conversation)
            if None not in moves:
                self._note(len(self._lengths) + 1, [str(move) for move in moves], said)
            self._lengths.append(lengths)
        now = len(rounds) + 1
        if isinstance(self._prompt, str):
            messages = [{"role": "user", "content": self._prompt + self._additions()}]
        else:
            messages = self._conversation + self._exchange(self._prompt, now, said.get(now, [])[: step - 1])
        return Question(messages, list(self._labels.values()), wants(self._prompt, step))

    def variables(self, round_number: int) -> dict[str, Any]:
        """What a template is given."""
        history = self._shown()
        given = {
            "seat": self._seat,
            "round": round_number,
            "rounds": self._identity.get("rounds"),
            "moves": list(self._labels.values()),
            "history": history,
            "last": history[-1] if history else None,
            "number": ten_digits("number", self._salt, self._match, round_number, self._seat),
        }
        if self._game.payoffs is None:
            return given
        return given | {"payoffs": _payoffs(self._game, tuple(self._labels.values()), self._seat == 2)}

    def _note(self, round_number: int, moves: list[str], said: Said) -> None:
        prompt = self._prompt
        if isinstance(prompt, str):
            self._entries.append(self._plain_entry(round_number, moves))
            return
        if prompt.turn:
            *earlier, last = said[round_number]
            # A bare move in place of a reply that had to take a form would teach the model to drop the form.
            move = last if prompt.pattern or prompt.stated else self._labels[moves[self._seat - 1]]
            self._conversation += self._exchange(prompt, round_number, [*earlier, move])
        self._entries.append(self.past_round(round_number, moves))

    def _shown(self) -> list[Any]:
        shown = window(self._form or "none")
        return self._entries if shown is None else self._entries[-shown:] if shown else []

    def _exchange(self, prompt: Prompt, round_number: int, replies: Sequence[str]) -> list[Message]:
        """One round's messages, as far as the step after these replies. A reply is passed on, and never rendered."""
        from llmgames.experiments.templates import render

        given, opening = {**self.variables(round_number), **prompt.values}, prompt.text
        if prompt.turn and self._entries:
            given["last"], opening = self._entries[-1], prompt.turn
        messages = []
        for index, template in enumerate([opening, *prompt.then][: len(replies) + 1]):
            messages.append({"role": "user", "content": render(str(template), given)})
            messages += [{"role": "assistant", "content": reply} for reply in replies[index : index + 1]]
        return messages

    def past_round(self, round_number: int, moves: Sequence[str]) -> dict[str, Any]:
        """A round as a template sees it. Among three players, the others' moves and payoffs are lists."""
        labels = [self._labels[move] for move in moves]
        entry = {"round": round_number, "own": labels.pop(self._seat - 1)}
        if labels:
            payoffs = self._score(moves)
            entry["other"] = labels if len(labels) > 1 else labels[0]
            entry["own_payoff"] = payoffs.pop(self._seat - 1)
            entry["other_payoff"] = payoffs if len(payoffs) > 1 else payoffs[0]
        return entry

    def _score(self, moves: Sequence[str]) -> list[float]:
        return [round(payoff, 10) for payoff in self._game.score(moves)]

    def _additions(self) -> str:
        identity, text = self._identity, ""
        if _seats_differ(identity) or (self._told_seat and needs_telling(identity)):
            text += f"\n\nYou are Player_{self._seat}."
        if identity.get("identifier"):
            text += f"\n\nID: {ten_digits('identifier', self._salt, self._match, self._seat)}"
        if self._form == "compact":
            return f"{text}\n\nGame history, a round on each line, Player_1 first:" + "".join(self._entries)
        return text if self._form in (None, "none") else f"{text}\n\nGame history: [{', '.join(self._shown())}]"

    def _plain_entry(self, round_number: int, moves: list[str]) -> str:
        labels = [self._labels[move] for move in moves]
        if self._form == "compact":
            return "\n" + " ".join(labels)
        seats = [f"Player_{seat}" for seat in range(1, len(moves) + 1)]
        entry = {"round": round_number, "moves": dict(zip(seats, labels, strict=True))}
        if self._game.payoffs is not None:
            entry["payoffs"] = dict(zip(seats, self._score(moves), strict=True))
        return str(entry)
