"""A model's probability for each move, from the log-probabilities or the weights stored with its replies."""

import json
import math
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from llmgames.asks.answers import Choices
from llmgames.asks.ask import Line
from llmgames.asks.reader import Reader
from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.models.model import LOCAL
from llmgames.models.services import NEUTRAL
from llmgames.replay.moves import moves_table
from llmgames.replay.states import ExperimentState, replay
from llmgames.store import Row

_NEGLIGIBLE = 0.01  # a share of probability
_NEUTRAL = NEUTRAL | {"top_p": [1]}  # by sampler, the values at which it changes nothing
_AROUND_A_WORD = string.whitespace + "'\"*`([{)]}_:,.!"


def policy(design: Sequence[Experiment], root: str | Path | None = None) -> pd.DataFrame:
    """Give a played matrix game's moves table, with each draw's probabilities. Nothing is sent.

    They are read at the token that holds the move, such as the "Paper" of "Move: Paper". After prose or thinking they
    depend on that text, and are often near 0 or 1. If a reply names its move several times, the mention counts that
    changes the reading when another move is put in its place; the first two and the last two are tried.

    They are missing for bots, for a move that took a follow-up question, where one token does not tell the moves
    apart, and where the server gave none, or left out moves that could hold over 1% of the legal probability.
    A reply that was no move has only `legal`, for its first token. A `stated` prompt has the stated
    shares and no `legal`.

    Parameters
    ----------
    design : list of Experiment
        Played by a `local:` model, or by one with `logprobs=True`.
    root : str or Path, optional
        The study's folder.

    Returns
    -------
    DataFrame
        The moves table. `p_R` and its like are the probabilities among the legal moves, as at temperature 1. `legal`
        is the share of all probability that was on those, and `temperature` is that of the draw. That is missing
        if another sampler, such as `top_p`, changed the draw.

    Examples
    --------
    >>> design = [lg.Experiment("pd", [model, "grim"], "PD1")]
    >>> moves = lg.play_all(design)
    >>> list(lg.policy(design))[-4:]
    ['p_C', 'p_D', 'legal', 'temperature']
    """
    states = replay(design, root, require_finished=True)
    if not any(state.experiment.matrix for state in states):
        raise StudyError("lg.policy is for matrix games. For a game that is a function, count its answers.")
    moves = moves_table(states)
    columns = pd.concat(map(_policy_columns, states), ignore_index=True)
    return moves.join(columns.drop(columns=list(moves), errors="ignore"))  # a factor may be called temperature


def legal_share(line: Line) -> float:
    """Say how much probability a row's model had on legal answers: the least, if it chose from several lists."""
    draws = (_probabilities(reader, row) for reader, row in _sampled_choices(line))
    return min((draw["legal"] for draw in draws if "legal" in draw), default=math.nan)


def _policy_columns(state: ExperimentState) -> pd.DataFrame:
    """Give the columns that `policy` adds, for each row of one experiment."""
    game = state.experiment.matrix
    moves = game.moves if game else ()
    rows = [_policy_cells(line) if game else {} for line in state.lines]
    return pd.DataFrame(rows, columns=[*(f"p_{move}" for move in moves), "legal", "temperature"], dtype=float)


def _policy_cells(line: Line) -> dict[str, float | None]:
    for reader, row in _sampled_choices(line):  # a matrix game has one at most
        if probabilities := _probabilities(reader, row):
            return probabilities | {"temperature": _temperature(row)}
    return {}


def _sampled_choices(line: Line) -> Iterator[tuple[Reader, Row]]:
    """Yield the reader and the stored reply for each choice from a list that a model made in this line.

    An answer that took a follow-up question is left out, since it was not sampled at one token. If even the follow-up
    gave no answer, the first reply still shows how much probability was legal.
    """
    by_name = defaultdict(list)
    for row in line.replies:
        if row["endpoint"] != "bot":
            by_name[row["ask"] or "move"].append(row)
    for name, reader in line.readers.items():
        rows = by_name[name]
        if rows and isinstance(reader.answers, Choices) and reader.own_read is None:
            attempts = [row for row in rows if row["step"] == rows[-1]["step"]]
            if not any(row["question"] for row in attempts):
                yield reader, attempts[-1]
            elif line.values[name] is None:
                yield reader, attempts[0]


def _temperature(row: Row) -> float | None:
    """Give the temperature of a draw, or None if that is unknown or another sampler bent the probabilities."""
    if row["weights"] is not None:  # the package draws from stated shares as they are
        return 1
    settings = json.loads(row["settings"] or "{}")
    is_bent = any(settings[name] not in neutral for name, neutral in _NEUTRAL.items() if name in settings)
    return None if is_bent else settings.get("temperature")


def _probabilities(reader: Reader, row: Row) -> dict[str, float]:
    """Work out from a stored reply each move's probability, as `p_R` and so on, and the share that was `legal`.

    A server lists only its likeliest tokens, and one token may begin several moves. A number that this leaves in
    doubt by over 1% is left out, so the result may have only `legal`, or nothing.
    """
    if row["weights"] is not None:  # the model stated them
        return {f"p_{move}": share for move, share in (json.loads(row["weights"]) or {}).items()}
    candidates = _candidates(reader, row)
    if not candidates:
        return {}

    # Give each token's probability to the label that it begins. A label is a move as the model writes it.
    labels = reader.answers
    assert isinstance(labels, Choices)
    settings = json.loads(row["settings"])
    by_label = dict.fromkeys(labels.values, 0.0)
    ambiguous = 0.0  # the probability of tokens that begin several labels
    unlisted_labels = set(labels.values)
    for token, probability in candidates:
        started = _labels_started(token, labels, constrained="grammar" in settings)
        if probability:
            unlisted_labels.difference_update(started)
        if len(started) == 1:
            by_label[started[0]] += probability
        elif started:
            ambiguous += probability
    legal = sum(by_label.values()) + ambiguous

    # Bound what the unlisted labels could hold. Each is no likelier than the last listed token, and together they have
    # at most the remainder.
    remainder = 1 - sum(probability for _, probability in candidates)
    most_for_one = min((probability for _, probability in candidates if probability), default=1)
    if row["model"].startswith(LOCAL):
        # The store drops most of a local model's tokens. Each of those was likelier, and is in the remainder too.
        dropped_tokens = settings["top_logprobs"] - len(candidates)
        most_for_one = min(most_for_one, remainder / max(dropped_tokens, 1))
    most_unlisted = min(remainder, len(unlisted_labels) * most_for_one)

    known = {"legal": min(legal, 1)} if most_unlisted <= _NEGLIGIBLE else {}
    if row["move"] is None or not legal or ambiguous + most_unlisted > _NEGLIGIBLE * legal:
        return known
    move_of_label = reader.move_of_label or {}
    for label, probability in by_label.items():
        move = move_of_label.get(label, label)
        known[f"p_{move}"] = probability / (legal - ambiguous)
    return known


def _candidates(reader: Reader, row: Row) -> list[tuple[str, float]]:
    """List the tokens that could have been drawn for the move, with their probabilities. It is empty if unknown."""
    if row["logprobs"] is None:
        return []
    candidates = [(token, math.exp(min(logprob, 0))) for token, logprob in json.loads(row["logprobs"])]
    probabilities = [probability for _, probability in candidates]
    if sum(probabilities) > 1 + _NEGLIGIBLE or probabilities == [1]:  # a server's placeholders
        return []
    if row["move"] is None or row["move_token"] is not None:
        return candidates

    # These are of the reply's first token. The row does not say which of them was drawn, so each that could have begun
    # the reply must reach the move.
    thought_first = row["reasoning"] or row["reasoning_tokens"]
    position = None if thought_first else reader.position_of_move(row)
    lengths = [len(token) for token, _ in candidates if token and row["reply"].startswith(token)]
    return candidates if position is not None and min(lengths, default=0) > position else []


def _labels_started(token: str, labels: Choices, *, constrained: bool) -> list[str]:
    """List the legal answers that this token could begin. A `constrained` reply was held to their exact spelling."""
    if constrained:
        return [label for label in labels.values if token and label.startswith(token)]
    # A free reply spreads one move over spellings: "S", " s", "**Sc" and "Scissors".
    word = token.strip(_AROUND_A_WORD).casefold()
    return [
        label
        for label, name in zip(labels.values, labels.names, strict=True)
        if word and (label.casefold().startswith(word) or name.casefold().startswith(word))
    ]
