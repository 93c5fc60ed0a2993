"""The messages of a matrix game. Stored prompts are rebuilt by this file, so what it writes never changes."""

import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import Any

from llmgames.asks.identity import digest_below
from llmgames.errors import StudyError
from llmgames.experiments.prompts import PAPER_PROMPTS, Prompt, name_of, render, sources_of, variables_of, window
from llmgames.games import Game, payoffs_of
from llmgames.models.completions import Message

Rounds = Sequence[Sequence[str | None]]
Said = Mapping[int, Sequence[str]]  # by round: the seat's own replies, a step at a time
_OUTCOMES_TRIED, _ROUNDS_TRIED = 25, 12


def ten_digits(*name: object) -> str:
    """Digits only: a letter could suggest a move."""
    return f"{digest_below(10**10, *name):010d}"


def _seats_differ(identity: dict[str, Any]) -> bool:
    first, *others = identity["players"]
    own_prompts, own_payoffs = isinstance(identity["prompt"], list), "payoffs2" in identity["game"]
    return own_prompts or own_payoffs or any(other != first for other in others)


def must_name_seat(identity: dict[str, Any]) -> bool:
    """Whether "You are Player_1" must be added for the history's sake. In formats 1 and 2 it never was."""
    own = isinstance(identity.get("prompt"), str) and name_of(identity["prompt"]) not in PAPER_PROMPTS
    named = identity.get("history") not in (None, "none") and len(identity["players"]) > 1
    return own and named and not _seats_differ(identity)


def seat_prompt_of(identity: dict[str, Any], seat: int, game: Game | None = None) -> "Script":
    """From an experiment's identity, which the store also holds."""
    kept = identity["prompt"][seat - 1] if isinstance(identity["prompt"], list) else identity["prompt"]
    rules = identity["game"]
    game = game or Game(rules["name"], rules["moves"], rules.get("payoffs"), rules.get("payoffs2"))
    if isinstance(kept, str):
        return _Plain(identity, seat, game, Prompt(kept))
    return Script(identity, seat, game, Prompt(**kept | {"values": json.loads(kept.get("values", "{}"))}))


class Script:
    """How one seat's prompt becomes text, in any match."""

    steady: str | None = None  # the form of a history that grows by even steps, if it has one

    def __init__(self, identity: dict[str, Any], seat: int, game: Game, prompt: Prompt) -> None:
        self.identity, self.seat, self.game, self.prompt = identity, seat, game, prompt
        self.steps, self.shown = 1 + len(prompt.then), window(identity.get("history") or "none")
        self.must_name_seat = must_name_seat(identity)
        self.labels = {move: identity.get("labels", {}).get(move, move) for move in game.moves}

    @cached_property
    def variables_used(self) -> set[str]:
        return variables_of(self.prompt)

    @cached_property
    def outcomes(self) -> list[tuple[str, ...]]:
        """Some of the ways in which a round can go."""
        longest_first = sorted(self.labels, key=lambda move: -len(self.labels[move]))
        return list(islice(product(longest_first, repeat=len(self.identity["players"])), _OUTCOMES_TRIED))

    @property
    def longest_round(self) -> tuple[str, ...]:
        return max(self.outcomes, key=lambda moves: len(str(self.entry(1, moves))))

    def entry(self, round_number: int, moves: Sequence[str]) -> Any:
        """A round as a template sees it. Among three players, the others' moves and payoffs are lists."""
        labels = [self.labels[move] for move in moves]
        entry = {"round": round_number, "own": labels.pop(self.seat - 1)}
        if labels:
            payoffs = self._score(moves)
            entry["other"] = labels if len(labels) > 1 else labels[0]
            entry["own_payoff"] = payoffs.pop(self.seat - 1)
            entry["other_payoff"] = payoffs if len(payoffs) > 1 else payoffs[0]
        return entry

    def variables(self, prompter: "Prompter", round_number: int) -> dict[str, Any]:
        history, place = prompter.history, (prompter.match, round_number, self.seat)
        given = {
            "seat": self.seat,
            "round": round_number,
            "rounds": self.identity.get("rounds"),
            "moves": list(self.labels.values()),
            "history": history,
            "last": history[-1] if history else None,
            "number": ten_digits("number", prompter.salt, *place) if "number" in self.variables_used else None,
        }
        if self.game.payoffs is None:
            return given
        return given | {"payoffs": _payoffs(self.game, tuple(self.labels.values()), self.seat == 2)}

    def text(self, template: str, prompter: "Prompter", round_number: int, **given: Any) -> str:
        return render(template, {**self.variables(prompter, round_number), **self.prompt.values, **given})

    def _score(self, moves: Sequence[str]) -> list[float]:
        return [round(payoff, 10) for payoff in self.game.score(moves)]


class _Plain(Script):
    """Text to which the seat, an identifier and the history are added, in the paper's way."""

    variables_used: set[str] = set()

    @property
    def steady(self) -> str:  # type: ignore[override]
        return self.identity.get("history") or "none"

    def entry(self, round_number: int, moves: Sequence[str]) -> str:
        labels = [self.labels[move] for move in moves]
        if self.steady == "compact":
            return "\n" + " ".join(labels)
        seats = [f"Player_{seat}" for seat in range(1, len(moves) + 1)]
        entry = {"round": round_number, "moves": dict(zip(seats, labels, strict=True))}
        if self.game.payoffs is not None:
            entry["payoffs"] = dict(zip(seats, self._score(moves), strict=True))
        return str(entry)

    def text(self, template: str, prompter: "Prompter", round_number: int, **given: Any) -> str:
        parts = [template]
        if _seats_differ(self.identity) or (prompter.told_seat and self.must_name_seat):
            parts.append(f"You are Player_{self.seat}.")
        if self.identity.get("identifier"):
            parts.append(f"ID: {ten_digits('identifier', prompter.salt, prompter.match, self.seat)}")
        if self.steady == "compact":
            parts.append("Game history, a round on each line, Player_1 first:" + "".join(prompter.history))
        elif self.steady != "none":
            parts.append(f"Game history: [{', '.join(prompter.history)}]")
        return "\n\n".join(parts)


@lru_cache(maxsize=16)  # it is the same in every match, and slow for a game of many moves
def _payoffs(game: Game, labels: tuple[str, ...], second: bool) -> dict[str, dict[str, tuple[float, float]]]:
    ours, theirs = payoffs_of(game, 2 if second else 1), payoffs_of(game, 1 if second else 2)
    places = list(enumerate(labels))
    return {own: {other: (ours[i][j], theirs[j][i]) for j, other in places} for i, own in places}


class Prompter:
    """Writes one seat's messages through one match. `salt` is what its random digits come from."""

    def __init__(self, script: Script, match: int, told_seat: bool = True, salt: object = None) -> None:
        self._script, self.match, self.told_seat, self.salt = script, match, told_seat, salt or script.identity
        self._lengths: list[tuple[int, int]] = []  # of the two lists below, before each round that was read
        self._entries: list[Any] = []  # one for each round that was not void
        self._conversation: list[Message] = []

    @property
    def history(self) -> list[Any]:
        shown = self._script.shown
        return self._entries if shown is None else self._entries[-shown:] if shown else []

    def messages(self, rounds: Rounds, said: Said, step: int = 1) -> list[Message]:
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
        return self._conversation + self._exchange(now, said.get(now, [])[: step - 1])

    def _note(self, round_number: int, moves: list[str], said: Said) -> None:
        script, prompt = self._script, self._script.prompt
        if prompt.turn:
            *earlier, last = said[round_number]
            # A bare move in place of a reply that had to take a form would teach the model to drop the form.
            move = last if prompt.pattern or prompt.stated else script.labels[moves[script.seat - 1]]
            self._conversation += self._exchange(round_number, [*earlier, move])
        self._entries.append(script.entry(round_number, moves))

    def _exchange(self, round_number: int, replies: Sequence[str]) -> list[Message]:
        """One round's messages, as far as the step after these replies. A reply is passed on, and never rendered."""
        prompt = self._script.prompt
        opening, given = (
            (prompt.turn, {"last": self._entries[-1]}) if prompt.turn and self._entries else (prompt.text, {})
        )
        messages = []
        for index, template in enumerate([opening, *prompt.then][: len(replies) + 1]):
            messages.append({"role": "user", "content": self._script.text(str(template), self, round_number, **given)})
            messages += [{"role": "assistant", "content": reply} for reply in replies[index : index + 1]]
        return messages


def check_templates(script: Script, rounds: int) -> None:
    """Rehearse a prompt's templates: in the first round, after each kind of round, and in a last that they state."""
    if script.steady:
        return
    prompter = Prompter(script, 1)
    if taken := sorted(script.variables(prompter, 1).keys() & script.prompt.values.keys()):
        raise StudyError(f"Every template is given {taken[0]!r}, so values cannot set it. Choose another name.")
    played = script.outcomes[: rounds - 1]
    said = _invented_replies(script, rounds if "rounds" in script.variables_used else len(played) + 1)
    for count in range(len(played) + 1):
        prompter.messages(played[:count], said, script.steps)
    if "rounds" in script.variables_used:
        Prompter(script, 1).messages(script.outcomes[:1] * (rounds - 1), said, script.steps)


def check_braces(script: Script) -> None:
    """Refuse a variable in single braces, which would be sent as it stands."""
    if script.steady:
        return
    known = {*script.variables(Prompter(script, 1), 1), *script.prompt.values} - {"number"}
    for name in re.findall(r"(?<![{\w'\"])\{ ?(\w+) ?\}(?!\})", "\n".join(sources_of(script.prompt))):
        if name in known - script.variables_used:
            raise StudyError(
                f"A template would send {{{name}}} as it stands. Write {{{{ {name} }}}} for its value, or "
                f"{{{{ '{{{name}}}' }}}} if the braces are meant."
            )


def invented_requests(script: Script, rounds: int, matches: int, salt: str) -> Iterator[list[Message]]:
    """The requests of some invented matches: first one for each outcome, then mixed ones. Only the last is whole."""
    for match in range(matches):
        chance, length = random.Random(match), rounds if match == matches - 1 else min(rounds, _ROUNDS_TRIED)
        outcomes = script.outcomes[match : match + 1] or script.outcomes
        played = [chance.choice(outcomes) for _ in range(length - 1)]
        prompter, said = Prompter(script, match, salt=salt), _invented_replies(script, length)
        for count in range(length):
            yield prompter.messages(played[:count], said, script.steps)


def _invented_replies(script: Script, rounds: int) -> Said:
    return dict.fromkeys(range(1, rounds + 1), ["word"] * script.steps)
