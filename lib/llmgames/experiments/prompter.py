"""The messages of a matrix game. Stored prompts are rebuilt by this file, so what it writes never changes.

A `SeatPrompt` turns one seat's prompt into text, in any match. A `Prompter` follows one match, and writes its requests.
"""

import json
import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import Any

from llmgames.asks.identity import digest_below
from llmgames.errors import StudyError
from llmgames.experiments.prompts import PAPER_PROMPTS, Prompt, name_of, render, rounds_shown, sources_of, variables_of
from llmgames.games import Game, payoffs_of
from llmgames.models.completions import Message

Rounds = Sequence[Sequence[str | None]]  # each seat's move, which is None in a void round
Said = Mapping[int, Sequence[str]]  # by round: the seat's own replies, a step at a time

# How far invented matches go, in the checks that are made before play.
_OUTCOMES_TRIED = 25
_ROUNDS_TRIED = 12
_IN_SINGLE_BRACES = re.compile(r"(?<![{\w'\"])\{ ?(\w+) ?\}(?!\})")  # {round}, but not {{round}} or '{round}'


def ten_digits(*parts: object) -> str:
    """Hash some JSON values to ten digits. A letter could suggest a move."""
    return f"{digest_below(10**10, *parts):010d}"


def must_name_seat(identity: dict[str, Any]) -> bool:
    """Whether "You are Player_1" must be added for the history's sake. In formats 1 and 2 it never was."""
    is_own_text = isinstance(identity.get("prompt"), str) and name_of(identity["prompt"]) not in PAPER_PROMPTS
    history_names_seats = identity.get("history") not in (None, "none") and len(identity["players"]) > 1
    return is_own_text and history_names_seats and not _seats_differ(identity)


def seat_prompt_of(identity: dict[str, Any], seat: int, game: Game | None = None) -> "SeatPrompt":
    """Make one seat's prompt from an experiment's identity, which the store also holds."""
    content = identity["prompt"]
    if isinstance(content, list):
        content = content[seat - 1]
    rules = identity["game"]
    game = game or Game(rules["name"], rules["moves"], rules.get("payoffs"), rules.get("payoffs2"))
    if isinstance(content, str):
        return SeatPrompt(identity, seat, game, Prompt(content))
    values = json.loads(content.get("values", "{}"))
    return _TemplatePrompt(identity, seat, game, Prompt(**content | {"values": values}))


class SeatPrompt:
    """How one seat's prompt becomes text, in any match.

    This class adds the seat, an identifier and the history to plain text, in the paper's way. Templates have their own.
    """

    variables_used: Collection[str] = ()

    def __init__(self, identity: dict[str, Any], seat: int, game: Game, prompt: Prompt) -> None:
        self.identity = identity
        self.seat = seat
        self.game = game
        self.prompt = prompt
        self.steps = 1 + len(prompt.then)  # requests in a round
        self.history_form = identity.get("history") or "none"
        self.rounds_shown = rounds_shown(self.history_form)
        self.must_name_seat = must_name_seat(identity)
        self.labels = {move: identity.get("labels", {}).get(move, move) for move in game.moves}

    def history_entry(self, round_number: int, moves: Sequence[str]) -> Any:
        """Write a past round as the history holds it."""
        labels = [self.labels[move] for move in moves]
        if self.history_form == "compact":
            return "\n" + " ".join(labels)
        seats = [f"Player_{seat}" for seat in range(1, len(moves) + 1)]
        entry = {"round": round_number, "moves": dict(zip(seats, labels, strict=True))}
        if self.game.payoffs:
            entry["payoffs"] = dict(zip(seats, self._score(moves), strict=True))
        return str(entry)

    def text(self, source: str, prompter: "Prompter", round_number: int, **variables: Any) -> str:
        """Write one message from `source`, which is the prompt's text or one of its templates."""
        parts = [source]
        if _seats_differ(self.identity) or (prompter.told_seat and self.must_name_seat):
            parts.append(f"You are Player_{self.seat}.")
        if self.identity.get("identifier"):
            parts.append(f"ID: {ten_digits('identifier', prompter.salt, prompter.match, self.seat)}")
        if self.history_form == "compact":
            parts.append("Game history, a round on each line, Player_1 first:" + "".join(prompter.history))
        elif self.history_form != "none":
            parts.append(f"Game history: [{', '.join(prompter.history)}]")
        return "\n\n".join(parts)

    def check_templates(self, rounds: int) -> None:
        """Refuse a template that would fail in a match of so many rounds. Plain text never does."""

    def check_braces(self) -> None:
        """Refuse a template's variable in single braces, which would be sent as it stands."""

    @cached_property
    def outcomes(self) -> list[tuple[str, ...]]:
        """Some of the ways in which a round can go, as each seat's move."""
        longest_first = sorted(self.labels, key=lambda move: -len(self.labels[move]))
        return list(islice(product(longest_first, repeat=len(self.identity["players"])), _OUTCOMES_TRIED))

    @property
    def longest_round(self) -> tuple[str, ...]:
        """The moves that take most room in a history."""
        return max(self.outcomes, key=lambda moves: len(str(self.history_entry(1, moves))))

    def invented_requests(self, rounds: int, matches: int, salt: str) -> Iterator[list[Message]]:
        """Write the requests of some invented matches: first one for each outcome, and then mixed ones.

        Only the last match has all its rounds.
        """
        for match in range(matches):
            length = rounds if match == matches - 1 else min(rounds, _ROUNDS_TRIED)
            outcomes = self.outcomes[match : match + 1] or self.outcomes
            rng = random.Random(match)
            played = [rng.choice(outcomes) for _ in range(length - 1)]
            said = self._invented_replies(length)
            prompter = Prompter(self, match, salt=salt)
            for count in range(length):
                yield prompter.messages(played[:count], said, self.steps)

    def _invented_replies(self, rounds: int) -> Said:
        return dict.fromkeys(range(1, rounds + 1), ["word"] * self.steps)

    def _score(self, moves: Sequence[str]) -> list[float]:
        return [round(payoff, 10) for payoff in self.game.score(moves)]  # so that 0.1 + 0.2 is shown as 0.3


class Prompter:
    """Writes one seat's messages through one match. `salt` is what its random digits come from."""

    def __init__(self, seat_prompt: SeatPrompt, match: int, told_seat: bool = True, salt: object = None) -> None:
        self._seat_prompt = seat_prompt
        self.match = match
        self.told_seat = told_seat
        self.salt = salt or seat_prompt.identity
        self._entries: list[Any] = []  # of the history, one for each round that was not void
        self._conversation: list[Message] = []  # the past rounds' messages, if the prompt has a `turn`
        self._lengths: list[tuple[int, int]] = []  # of those two lists, before each round that was added

    @property
    def history(self) -> list[Any]:
        """The past rounds that the seat is shown."""
        shown = self._seat_prompt.rounds_shown
        if shown is None:
            return self._entries
        return self._entries[-shown:] if shown else []

    def messages(self, rounds: Rounds, said: Said, step: int = 1) -> list[Message]:
        """Write the request that follows these rounds. A full history only grows at its end, so prefix caches hit."""
        while len(self._lengths) > len(rounds):  # back to an earlier round, without writing all before it again
            entries, messages = self._lengths.pop()
            del self._entries[entries:], self._conversation[messages:]
        for moves in rounds[len(self._lengths) :]:
            lengths = len(self._entries), len(self._conversation)
            if None not in moves:
                self._add_round(len(self._lengths) + 1, [str(move) for move in moves], said)
            self._lengths.append(lengths)
        round_number = len(rounds) + 1
        earlier_steps = said.get(round_number, [])[: step - 1]
        return self._conversation + self._exchange(round_number, earlier_steps)

    def _add_round(self, round_number: int, moves: list[str], said: Said) -> None:
        """Add a past round to the history, and to the conversation if there is one."""
        seat_prompt = self._seat_prompt
        prompt = seat_prompt.prompt
        if prompt.turn:
            replies = list(said[round_number])
            # A bare move in place of a reply that had to take a form would teach the model to drop the form.
            if not (prompt.pattern or prompt.stated):
                replies[-1] = seat_prompt.labels[moves[seat_prompt.seat - 1]]
            self._conversation += self._exchange(round_number, replies)
        self._entries.append(seat_prompt.history_entry(round_number, moves))

    def _exchange(self, round_number: int, replies: Sequence[str]) -> list[Message]:
        """Write one round's messages, as far as the step after these replies. A reply is passed on, never rendered."""
        prompt = self._seat_prompt.prompt
        opening, variables = prompt.text, {}
        if prompt.turn and self._entries:
            opening, variables = prompt.turn, {"last": self._entries[-1]}  # even if the history shows no round
        messages = []
        for step, source in enumerate([opening, *prompt.then]):
            question = self._seat_prompt.text(str(source), self, round_number, **variables)
            messages.append({"role": "user", "content": question})
            if step == len(replies):
                break
            messages.append({"role": "assistant", "content": replies[step]})
        return messages


class _TemplatePrompt(SeatPrompt):
    """An lg.Prompt, whose templates are filled in, and to which nothing is added."""

    @cached_property
    def variables_used(self) -> set[str]:  # type: ignore[override]
        return variables_of(self.prompt)

    def history_entry(self, round_number: int, moves: Sequence[str]) -> dict[str, Any]:
        """Write a past round from the seat's side. Among three players, the others' moves and payoffs are lists."""
        labels = [self.labels[move] for move in moves]
        entry: dict[str, Any] = {"round": round_number, "own": labels.pop(self.seat - 1)}
        if labels:
            payoffs = self._score(moves)
            entry["other"] = labels if len(labels) > 1 else labels[0]
            entry["own_payoff"] = payoffs.pop(self.seat - 1)
            entry["other_payoff"] = payoffs if len(payoffs) > 1 else payoffs[0]
        return entry

    def text(self, source: str, prompter: Prompter, round_number: int, **variables: Any) -> str:
        return render(source, {**self._variables(prompter, round_number), **self.prompt.values, **variables})

    def check_templates(self, rounds: int) -> None:
        """Fill the templates in: for the first round, after each kind of round, and for the last if they know it."""
        prompter = Prompter(self, match=1)
        if taken := self._variables(prompter, 1).keys() & self.prompt.values.keys():
            raise StudyError(f"Every template is given {min(taken)!r}, so values cannot set it. Choose another name.")
        knows_last_round = "rounds" in self.variables_used
        played = self.outcomes[: rounds - 1]
        said = self._invented_replies(rounds if knows_last_round else len(played) + 1)
        for count in range(len(played) + 1):
            prompter.messages(played[:count], said, self.steps)
        if knows_last_round:
            Prompter(self, match=1).messages(self.outcomes[:1] * (rounds - 1), said, self.steps)

    def check_braces(self) -> None:
        known = {*self._variables(Prompter(self, match=1), 1), *self.prompt.values}
        known.discard("number")  # "Reply with {number}" shows the form of an answer
        for name in _IN_SINGLE_BRACES.findall("\n".join(sources_of(self.prompt))):
            if name in known - self.variables_used:
                raise StudyError(
                    f"A template would send {{{name}}} as it stands. Write {{{{ {name} }}}} for its value, or "
                    f"{{{{ '{{{name}}}' }}}} if the braces are meant."
                )

    def _variables(self, prompter: Prompter, round_number: int) -> dict[str, Any]:
        """Give the variables that every template has."""
        history = prompter.history
        variables = {
            "seat": self.seat,
            "round": round_number,
            "rounds": self.identity.get("rounds"),
            "moves": list(self.labels.values()),
            "history": history,
            "last": history[-1] if history else None,
            "number": None,
        }
        if "number" in self.variables_used:
            variables["number"] = ten_digits("number", prompter.salt, prompter.match, round_number, self.seat)
        if self.game.payoffs:
            variables["payoffs"] = _payoffs_by_label(self.game, tuple(self.labels.values()), self.seat)
        return variables


def _seats_differ(identity: dict[str, Any]) -> bool:
    """Whether the seats have different players, prompts or payoffs, so that each is always told which it is."""
    first, *others = identity["players"]
    own_prompts = isinstance(identity["prompt"], list)
    return own_prompts or "payoffs2" in identity["game"] or any(other != first for other in others)


@lru_cache(maxsize=16)  # it is the same in every match, and slow for a game of many moves
def _payoffs_by_label(game: Game, labels: tuple[str, ...], seat: int) -> dict[str, dict[str, tuple[float, float]]]:
    """Give what a seat and its opponent earn, by the seat's own move and then the other's."""
    ours, theirs = payoffs_of(game, seat), payoffs_of(game, 1 if seat == 2 else 2)
    numbered = list(enumerate(labels))
    return {own: {other: (ours[i][j], theirs[j][i]) for j, other in numbered} for i, own in numbered}
