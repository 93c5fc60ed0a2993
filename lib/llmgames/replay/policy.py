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

_NEGLIGIBLE = 0.01
_NEUTRAL = NEUTRAL | {"top_p": [1]}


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
    moves, found = moves_table(states), pd.concat(map(_of_experiment, states), ignore_index=True)
    return moves.join(found.drop(columns=found.columns.intersection(moves.columns)))  # a factor may be a temperature


def _of_experiment(state: ExperimentState) -> pd.DataFrame:
    game, values = state.experiment.matrix, []
    for line in state.lines:
        reader, row = next(_draws_of(line), (None, None)) if game else (None, None)
        found = _probabilities(reader, row) if reader and row else {}
        values.append(found | {"temperature": _temperature(row)} if row and found else {})
    columns = [*(f"p_{move}" for move in (game.moves if game else ())), "legal", "temperature"]
    return pd.DataFrame(values, columns=columns, dtype=float)


def legal_share(line: Line) -> float:
    """How much probability a row's model had on legal answers: the least, if it chose from several lists."""
    found = (_probabilities(reader, row) for reader, row in _draws_of(line))
    return min((each["legal"] for each in found if "legal" in each), default=math.nan)


def _draws_of(line: Line) -> Iterator[tuple[Reader, Row]]:
    """The reply to a follow-up question shows no policy. If it gave no answer, the draw still shows what was legal."""
    by_name = defaultdict(list)
    for row in line.replies:
        if row["endpoint"] != "bot":
            by_name[row["ask"] or "move"].append(row)
    for name, reader in line.readers.items():
        if (own := by_name[name]) and isinstance(reader.answers, Choices) and reader.function is None:
            attempts = [row for row in own if row["step"] == own[-1]["step"]]
            if not any(row["question"] for row in attempts):
                yield reader, attempts[-1]
            elif line.values[name] is None:
                yield reader, attempts[0]


def _temperature(row: Row) -> float | None:
    """Unknown, too, if another sampler bent the probabilities. The package draws from stated shares as they are."""
    settings = json.loads(row["settings"] or "{}")
    bent = any(settings.get(name, neutral[0]) not in neutral for name, neutral in _NEUTRAL.items())
    return 1 if row["weights"] is not None else None if bent else settings.get("temperature")


def _probabilities(reader: Reader, row: Row) -> dict[str, float]:
    """Those of the columns that are known."""
    if row["weights"] is not None:
        return {f"p_{move}": share for move, share in (json.loads(row["weights"]) or {}).items()}
    if row["logprobs"] is None:
        return {}
    if row["move"] is not None and row["move_token"] is None and not _first_token_holds_move(reader, row):
        return {}
    candidates = [(token, math.exp(min(logprob, 0))) for token, logprob in json.loads(row["logprobs"])]
    listed = sum(chance for _, chance in candidates)
    if listed > 1 + _NEGLIGIBLE or [chance for _, chance in candidates] == [1]:  # a server's placeholders
        return {}
    shown, settings = reader.answers, json.loads(row["settings"])
    assert isinstance(shown, Choices)
    mass, shared, unlisted = dict.fromkeys(shown.values, 0.0), 0.0, set(shown.values)
    for token, chance in candidates:
        started = _moves_started(token, shown, "grammar" in settings)
        unlisted.difference_update(started if chance else ())
        if len(started) == 1:
            mass[started[0]] += chance
        elif started:
            shared += chance
    legal = sum(mass.values()) + shared
    # A move that is not listed is no likelier than the last that is, and such moves share what is left.
    cut_off = min((chance for _, chance in candidates if chance), default=1)
    if row["model"].startswith(LOCAL):  # of its many candidates, the store keeps the moves and the first few
        cut_off = min(cut_off, (1 - listed) / max(settings["top_logprobs"] - len(candidates), 1))
    unseen = min(1 - listed, len(unlisted) * cut_off)
    known = {"legal": min(legal, 1)} if unseen <= _NEGLIGIBLE else {}
    if row["move"] is None or not legal or shared + unseen > _NEGLIGIBLE * legal:  # `shared` does not tell moves apart
        return known
    shares = zip(reader.move_of_label.values() if reader.move_of_label else shown.values, mass.values(), strict=True)
    return {f"p_{move}": share / (legal - shared) for move, share in shares} | known


def _first_token_holds_move(reader: Reader, row: Row) -> bool:
    """The row does not say which candidate was drawn, so each that could have begun the reply must reach the move."""
    place = None if row["reasoning"] or row["reasoning_tokens"] else reader.position_of_move(row)
    openings = [token for token, _ in json.loads(row["logprobs"]) if token and row["reply"].startswith(token)]
    return place is not None and min(map(len, openings), default=0) > place


def _moves_started(token: str, moves: Choices, constrained: bool) -> list[str]:
    if constrained:
        return [move for move in moves.values if token and move.startswith(token)]
    # A free reply spreads one move over spellings: "S", " s", "**Sc" and "Scissors".
    word = token.strip(string.whitespace + "'\"*`([{)]}_:,.!").casefold()
    spellings = zip(moves.values, moves.names, strict=True)
    return [move for move, name in spellings if word and any(s.casefold().startswith(word) for s in (move, name))]
