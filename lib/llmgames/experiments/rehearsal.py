"""A seat's questions after an invented history, for checks, estimates and probes. They never yield a move."""

from collections import defaultdict
from itertools import islice, product
from typing import Any

from llmgames.errors import StudyError
from llmgames.experiments.prompter import Prompter, steps
from llmgames.experiments.prompts import Prompt, prompt_of
from llmgames.models.question import Question

_OUTCOMES_TRIED = 25


def rehearse(identity: dict[str, Any], seat: int, round_number: int, reply_tokens: int = 1) -> list[Question]:
    """A question a step, about as long as that round's can be, if each free reply takes `reply_tokens`."""
    prompter, count = Prompter(identity, 1, seat), steps(prompt_of(identity, seat))
    longest = max(outcomes(identity), key=lambda moves: len(str(prompter.past_round(1, moves))))
    said: dict[int, list[str]] = defaultdict(lambda: [" ".join(["word"] * reply_tokens)] * count)
    _ = said[round_number]
    return [prompter.question([longest] * (round_number - 1), said, step) for step in range(1, count + 1)]


def uses(prompt: str | Prompt, variable: str) -> bool:
    if isinstance(prompt, str):
        return False
    from llmgames.experiments import templates  # plain prompts never pay for this import

    return any(variable in templates.variables(source) for source in sources(prompt))


def check_templates(identity: dict[str, Any], seat: int, rounds: int) -> None:
    """Refuse what would fail in play: in the first round, the last, or after any kind of round."""
    if isinstance(prompt := prompt_of(identity, seat), str):
        return
    from llmgames.experiments import templates

    prompter, tried = Prompter(identity, 1, seat), outcomes(identity)
    given = prompter.variables(1)
    if taken := sorted(given.keys() & prompt.values.keys()):
        raise StudyError(f"Every template is given {taken[0]!r}, so values cannot set it. Choose another name.")
    fields = [*prompter.past_round(1, tried[0]), *given["moves"], *_keys_in([*prompt.values.values()])]
    for source in sources(prompt):
        templates.check(source, [*given, *prompt.values], dict.fromkeys(fields))
    played = tried[: rounds - 1]
    said = {number: ["word"] * steps(prompt) for number in range(1, len(played) + 2)}
    for count in range(len(played) + 1):
        prompter.question(played[:count], said, steps(prompt))
    if uses(prompt, "rounds"):
        rehearse(identity, seat, rounds)


def _keys_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [*value, *_keys_in([*value.values()])]
    return [key for item in value for key in _keys_in(item)] if isinstance(value, list) else []


def sources(prompt: Prompt) -> list[str]:
    return [str(source) for source in (prompt.text, *prompt.then, prompt.turn) if source]


def outcomes(identity: dict[str, Any]) -> list[tuple[str, ...]]:
    moves, seats = identity["game"]["moves"], len(identity["players"])
    longest_first = sorted(moves, key=lambda move: -len(identity.get("labels", {}).get(move, move)))
    return list(islice(product(longest_first, repeat=seats), _OUTCOMES_TRIED))
