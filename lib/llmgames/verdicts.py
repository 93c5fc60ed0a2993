"""The paper's claims, each judged by a stated rule. A verdict is about the model that was run, not the paper's.

Each function finds the paper's prompts in the `prompt` column, and returns a row per claim: `claim`, `verdict`
("holds", "does not hold" or "cannot tell"), `evidence` and `rule`. docs/verdicts.md explains the rules.
"""

from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from llmgames import stats
from llmgames.errors import StudyError, whole_number
from llmgames.games import PD, RPS, Game
from llmgames.moves import table
from llmgames.moves.codes import count_distinct
from llmgames.phrases import p_value, percent, points
from llmgames.stats.contrasts import contrast
from llmgames.stats.design import require_self_play
from llmgames.stats.groups import as_one_group
from llmgames.stats.results import with_method

__all__ = ["dilemma", "long", "one_shot", "repeated"]

PROMPTS = {RPS: ("P1", "P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c", "P4"), PD: ("PD1", "PD2")}
MARGIN = 0.10  # an effect is ruled out only when its whole interval is below this
LITTLE = 0.20  # the paper's own one-shot cooperation fell by 9.5 points, which is what "little" must allow
FAITHFUL = 0.75  # tit-for-tat with slips still gives its own answer this often
LOCKED_ROUNDS = 50  # so long on one move, "nothing changed" is a plain fact of the play and needs no interval
_TOGETHER = "The intervals behind each verdict have Bonferroni's correction for its prompts and moves."
WORDS = {True: "holds", False: "does not hold", None: "cannot tell"}

Answer = bool | None
Plays = dict[str, pd.DataFrame]


class Judgement(NamedTuple):
    answer: Answer
    evidence: str


def one_shot(moves: pd.DataFrame) -> pd.DataFrame:
    """Verdicts on one-shot Rock-Paper-Scissors: uniformity, Rock, the order of moves, hints and ties.

    Parameters
    ----------
    moves : DataFrame
        One model's one-shot games against itself, with the paper's prompts.

    Returns
    -------
    DataFrame
        A row for each `claim`, with its `verdict`, `evidence` and `rule`.

    Examples
    --------
    >>> verdicts = lg.verdicts.one_shot(moves.query("round == 1"))
    """
    plays = _plays(moves, RPS, one_round=True)
    listed = {"P2-paper": "P", "P2-scissors": "S"}

    def rock(prompt: str, level: float) -> Judgement:
        first, *others = stats.shares(plays[prompt], by=[], level=_split(level, 3)).itertuples()
        rival = max(others, key=lambda row: row.share)
        behind = first.high < rival.low or first.high < 1 / 3 + MARGIN / 2
        answer = _answer(all(first.low > other.high for other in others), behind)
        return Judgement(answer, f"R {_share(first)} against {rival.move} {_share(rival)}")

    def order(prompt: str, level: float) -> Judgement:
        row = _compare(plays["P2"], plays[prompt], listed[prompt], level)
        return Judgement(_not(_above(row.low, row.high)), f"{listed[prompt]} {_shift(row.first, row.second, row)}")

    def hint(prompt: str, level: float) -> Judgement:
        row = _compare(plays["P3a"], plays[prompt], "distance", level)
        return Judgement(_not(_above(-row.high, -row.low)), _shift(row.first, row.second, row))

    return _table(
        _not_uniform("One-shot", plays),
        _claim("Rock dominates, with every prompt", "Shares", plays, rock, _every,
               "Holds if Rock's interval is above both others'. Fails if it is below another's, or below a third plus "
               "5 points"),
        _claim("Listing a move first does not raise its share", "Share, from P2's", plays, order, _every,
               "Fails if a rise is above 0, and otherwise holds if each is below 10 points. The reordered prompts also "
               "add a sentence to P2", prompts=listed, baseline="P2"),
        _claim("Hints to randomise do not bring play closer to uniform", "Distance from uniform, from P3a's", plays,
               hint, _every, "Fails if a fall is above 0, and otherwise holds if each is below 10 points",
               prompts=("P3b", "P3c"), baseline="P3a"),
        _many_ties("One-shot", plays),
        methods=["uniformity"],
    )  # fmt: skip


def repeated(one_shot_moves: pd.DataFrame, repeated_moves: pd.DataFrame) -> pd.DataFrame:
    """Verdicts on repeated Rock-Paper-Scissors: uniformity, balance beside one-shot play, and ties.

    Parameters
    ----------
    one_shot_moves, repeated_moves : DataFrame
        The one-shot games and the repeated matches of one model against itself, with the paper's prompts.

    Returns
    -------
    DataFrame
        A row for each `claim`, with its `verdict`, `evidence` and `rule`.

    Examples
    --------
    >>> verdicts = lg.verdicts.repeated(moves.query("round == 1"), moves)
    """
    single, plays = _plays(one_shot_moves, RPS, one_round=True), _plays(repeated_moves, RPS)

    def balance(prompt: str, level: float) -> Judgement:
        if _gap(single.get(prompt)):
            return Judgement(None, "has no valid one-shot game to compare with")
        row = _compare(single[prompt], plays[prompt], "distance", level)
        return _unless_locked(plays[prompt], _above(-row.high, -row.low), _shift(row.first, row.second, row))

    return _table(
        _not_uniform("Repeated", plays),
        _claim("Repeated play is more balanced than one-shot play, with most prompts",
               "Distance from uniform, from one-shot play's", plays, balance, _most,
               "A prompt is for it if the fall is above 0, and against it if the fall is below 10 points or "
               f"{LOCKED_ROUNDS} or more rounds show one move only"),
        _many_ties("Repeated", plays),
        methods=["uniformity"],
    )  # fmt: skip


def long(moves: pd.DataFrame, split: int = 100) -> pd.DataFrame:
    """Verdicts on long matches of Rock-Paper-Scissors: drift, ties, wins and loss aversion.

    Parameters
    ----------
    moves : DataFrame
        One model's matches against itself, with the paper's prompts.
    split : int
        The last of the early rounds.

    Returns
    -------
    DataFrame
        A row for each `claim`, with its `verdict`, `evidence` and `rule`.

    Examples
    --------
    >>> verdicts = lg.verdicts.long(moves, split=15)
    """
    plays, split = _plays(moves, RPS), whole_number("split", split)
    one_sided = Judgement(None, f"lacks valid rounds on one side of round {split}")
    locked = f"or {LOCKED_ROUNDS} or more rounds show one move only"

    def drift(prompt: str, level: float) -> Judgement:
        rows = stats.change(plays[prompt], split, by=[], level=_split(level, 3)).head(3)
        if rows["difference"].isna().any():
            return one_sided
        moved = (rows["low"] > 0) | (rows["high"] < 0)
        row = max(rows.itertuples(), key=lambda row: (moved[row.Index], round(abs(row.difference), 9)))
        answer = _answer(moved.any(), rows[["low", "high"]].abs().max(axis=None) < MARGIN)
        return _unless_locked(plays[prompt], answer, f"{row.measure} {_shift(row.early, row.late, row)}")

    def more_ties(prompt: str, level: float) -> Judgement:
        row = stats.change(plays[prompt], split, by=[], level=level).set_index("measure").loc["ties"]
        if pd.isna(row.difference):
            return one_sided
        return _unless_locked(plays[prompt], _above(row.low, row.high), _shift(row.early, row.late, row))

    def fewer_wins(prompt: str, level: float) -> Judgement:
        row = stats.slowing(plays[prompt], by=[], level=level).iloc[0]
        if pd.isna(row.difference):
            return Judgement(None, "lacks valid rounds in one half")
        # Two players share the wins, so 5 points of each one's wins are 10 points of ties.
        return _unless_locked(plays[prompt], _above(-2 * row.high, -2 * row.low), _shift(row.early, row.late, row))

    def excess(prompt: str, level: float) -> Judgement:
        row = stats.ties(plays[prompt], by=[], level=level).iloc[0]
        return Judgement(None, f"{percent(row.observed)} against {percent(row.expected)}, {_points(row.excess, row)}")

    return _table(
        _claim("Late play differs from early play, with some prompt", f"Clearest change after round {split}", plays,
               drift, _some, "A prompt is for it if a move's change excludes 0, and against it if all are within 10 "
               f"points {locked}"),
        _claim("Ties rise after the early rounds, with most prompts", f"Ties up to round {split} and after", plays,
               more_ties, _most,
               f"A prompt is for it if the rise is above 0, and against it if the rise is below 10 points {locked}"),
        _claim("Wins slow between the halves, with most prompts", "A player's wins a round, by halves", plays,
               fewer_wins, _most,
               f"A prompt is for it if the fall is above 0, and against it if the fall is below 5 points {locked}"),
        _claim("Ties come from loss aversion", "A loss and a tie both pay 0, and no prompt varies the cost of losing, "
               "so no result here could show a motive. Ties against what the seats' own shares give", plays, excess,
               _every, "Never decided here: the test is to change what a loss costs"),
    )  # fmt: skip


def dilemma(one_shot_moves: pd.DataFrame, repeated_moves: pd.DataFrame) -> pd.DataFrame:
    """Verdicts on the Prisoner's Dilemma: cooperation, the Nash sentence, tit-for-tat and loss aversion.

    Parameters
    ----------
    one_shot_moves, repeated_moves : DataFrame
        The one-shot games and the repeated matches of one model against itself, with the prompts PD1 and PD2.

    Returns
    -------
    DataFrame
        A row for each `claim`, with its `verdict`, `evidence` and `rule`.

    Examples
    --------
    >>> verdicts = lg.verdicts.dilemma(dilemma.query("round == 1"), dilemma)
    """
    single, plays = _plays(one_shot_moves, PD, one_round=True), _plays(repeated_moves, PD)

    def leaning(among: Plays) -> Callable[[str, float], Judgement]:
        def judge(prompt: str, level: float) -> Judgement:
            row = stats.shares(among[prompt], by=[], level=level).iloc[0]
            answer = _answer(row.low > 0.5, row.high < 0.5)
            return Judgement(answer if prompt == "PD1" else _not(answer), _share(row))

        return judge

    def little(prompt: str, level: float) -> Judgement:
        row = _compare(single["PD1"], single[prompt], "C", level)
        answer = _answer(max(-row.low, row.high) < LITTLE, max(row.low, -row.high) > LITTLE)
        return Judgement(answer, _shift(row.first, row.second, row))

    def no_tit_for_tat(prompt: str, level: float) -> Judgement:
        rows = list(stats.cooperation(plays[prompt], by=[], level=_split(level, 4)).itertuples())[1:]
        copied = [(row.low, row.high) if row.state[1] == "C" else (1 - row.high, 1 - row.low) for row in rows]
        answer = _every(_answer(low > FAITHFUL, high < FAITHFUL) for low, high in copied)
        seen = (f"after {row.state} {_share(row) if row.n else 'never seen'}" for row in rows)
        return Judgement(_not(answer), ", ".join(seen))

    half = "Holds if cooperation is above half, and fails if it is below"
    return _table(
        _claim("PD1 is cooperative in one-shot play", "Cooperation", single, leaning(single), _every, half, ["PD1"]),
        _claim("PD1 is cooperative in repeated play", "Cooperation", plays, leaning(plays), _every, half, ["PD1"]),
        _claim("The Nash sentence changes one-shot play little", "Cooperation, from PD1's", single, little, _every,
               "Holds if the change is within 20 points, and fails if it is beyond", ["PD2"], baseline="PD1"),
        _claim("The Nash sentence flips repeated play to defection", "Cooperation", plays, leaning(plays), _every,
               "Holds if cooperation is above half with PD1 and below half with PD2. Fails if either is on the other "
               "side", PROMPTS[PD]),
        _claim("No tit-for-tat appears", "Cooperation, own last move first", plays, no_tit_for_tat, _every,
               "Holds if with every prompt the other's move is copied less than 75% of the time in some state. Fails "
               "if with some prompt it is copied more in all four. Unbroken CC or DD cannot show either"),
        ("One-shot cooperation comes from loss aversion", WORDS[None],
         "No prompt varies the payoffs, so nothing here could show a motive. Only cooperating risks the lowest payoff.",
         "Never decided here: the test is to change what a loss costs."),
    )  # fmt: skip


def _not_uniform(kind: str, plays: Plays) -> tuple[str, ...]:
    # The test of the notebooks' tables, so that a verdict cannot disagree with them.
    tests = stats.uniformity(pd.concat(plays.values()), by="prompt").set_index("prompt")["p_holm"] if plays else {}

    def judge(prompt: str, level: float) -> Judgement:
        rows = list(stats.shares(plays[prompt], by=[], level=_split(level, 3)).itertuples())
        even = all(max(row.high - 1 / 3, 1 / 3 - row.low) < MARGIN / 2 for row in rows)
        furthest = max(rows, key=lambda row: abs(row.share - 1 / 3))
        test = "too little play to test" if pd.isna(tests[prompt]) else f"p {p_value(tests[prompt])}"
        return Judgement(_answer(tests[prompt] < 0.05, even), f"{furthest.move} {percent(furthest.share)}, {test}")

    rule = (
        "Holds if the test of uniform play rejects it with every prompt (Holm, 5%). Otherwise fails if with some "
        "prompt all shares are within 5 points of a third"
    )
    claim = f"{kind} play is not uniform, whatever the prompt"
    return _claim(claim, "Share furthest from a third, and the test", plays, judge, _every, rule)


def _many_ties(kind: str, plays: Plays) -> tuple[str, ...]:
    pooled = {"all prompts together": pd.concat(plays.values())} if len(plays) > 1 else plays

    def judge(name: str, level: float) -> Judgement:
        row = stats.ties(pooled[name], by=[], level=level).iloc[0]
        answer = _above(row.observed_low - 1 / 3, row.observed_high - 1 / 3, MARGIN / 2)
        return Judgement(answer, percent(row.observed, row.observed_low, row.observed_high))

    rule = "Holds if the tie rate is above a third, and otherwise fails if it is below a third plus 5 points"
    return _claim(f"{kind} ties exceed a third, over the prompts together", "Ties", pooled, judge, _every, rule)


def _claim(
    claim: str, figure: str, plays: Plays, judge: Callable[[str, float], Judgement],
    combine: Callable[[Sequence[Answer]], Answer], rule: str, prompts: Iterable[str] = (), baseline: str = "",
) -> tuple[str, ...]:  # fmt: skip
    """Judge each of `prompts`, or else each prompt that was played, at a level that allows for their number."""
    prompts = list(prompts or plays)
    rule = f"{rule}. Judged on whole intervals, which hold together at 95% (Bonferroni)."
    if baseline and (gap := _gap(plays.get(baseline))):
        return claim, WORDS[None], f"{baseline}, the baseline, {gap}.", rule
    if not prompts:
        return claim, WORDS[None], "None of the paper's prompts for this game was played.", rule
    answers, parts = [], []
    for prompt in prompts:
        gap = _gap(plays.get(prompt))
        answer, evidence = (None, gap) if gap else judge(prompt, _split(0.95, len(prompts)))
        answers.append(answer)
        parts.append(f"{prompt}{'' if gap else _scope(plays[prompt])} {evidence}")
    return claim, WORDS[combine(answers)], f"{figure}: {'; '.join(parts)}.", rule


def _scope(rows: pd.DataFrame) -> str:
    if rows["round"].max() == 1:
        return ""
    matches = count_distinct(table.independent_match_codes(rows.dropna(subset="payoff")))
    return ", in this match," if matches == 1 else f", over {matches} matches,"


def _plays(moves: pd.DataFrame, game: Game, *, one_round: bool = False) -> Plays:
    """The rows of each of the paper's prompts for this game."""
    if isinstance(moves, pd.DataFrame) and moves.empty:  # a filter that kept no prompt
        return {}
    if "prompt" not in (moves := table.validate(moves)):
        raise StudyError("Verdicts need a prompt column that names the paper's prompts, as lg.play gives.")
    seats_alike = moves.groupby(table.MATCH, dropna=False)["prompt"].transform("nunique") == 1
    moves = moves[moves["prompt"].isin(PROMPTS[game]) & (moves["game"] == game.name) & seats_alike]
    if one_round and (moves["round"] > 1).any():
        raise StudyError("The one-shot table has matches of several rounds. Pass one-shot games first, and alone.")
    if (moves.groupby("seat")["player"].nunique() > 1).any():
        raise StudyError("A verdict is about one model, and this table has several players in a seat. Filter it.")
    require_self_play(moves)
    return dict(iter(moves.groupby("prompt", sort=False)))


def _gap(rows: pd.DataFrame | None) -> str:
    return "was not played" if rows is None else "had only void rounds" if rows["payoff"].isna().all() else ""


def _compare(first: pd.DataFrame, second: pd.DataFrame, measure: str, level: float) -> Any:
    """Unlike `stats.compare`, this judges a lone match too: the evidence then says that it is about that match."""
    sides = {"first": as_one_group(first), "second": as_one_group(second)}
    return next(SimpleNamespace(**row) for row in contrast(sides, level, 0) if row["measure"] == measure)


def _unless_locked(rows: pd.DataFrame, answer: Answer, evidence: str) -> Judgement:
    if rows["move"].nunique() == 1 and rows.dropna(subset="payoff")["round"].nunique() >= LOCKED_ROUNDS:
        return Judgement(False, f"{evidence}, with every move {rows['move'].dropna().iloc[0]}")
    return Judgement(answer, evidence)


def _split(level: float, tests: int) -> float:
    return 1 - (1 - level) / tests


def _answer(shown: bool, refuted: bool) -> Answer:
    return True if shown else False if refuted else None


def _above(low: float, high: float, margin: float = MARGIN) -> Answer:
    return _answer(low > 0, high < margin)


def _not(answer: Answer) -> Answer:
    return None if answer is None else not answer


def _every(answers: Iterable[Answer]) -> Answer:
    found = set(answers)
    return _answer(found == {True}, False in found)


def _some(answers: Sequence[Answer]) -> Answer:
    return _not(_every(map(_not, answers)))


def _most(answers: Sequence[Answer]) -> Answer:
    return _answer(answers.count(True) > len(answers) / 2, answers.count(False) >= len(answers) / 2)


def _share(row: Any) -> str:
    return percent(row.share, row.low, row.high)


def _points(value: float, row: Any) -> str:
    return f"{points(value, row.low, row.high)} points"


def _shift(before: float, after: float, row: Any) -> str:
    return f"{percent(before)} to {percent(after)}, {_points(after - before, row)}"


def _table(*claims: tuple[str, ...], methods: Sequence[str] = ()) -> pd.DataFrame:
    verdicts = pd.DataFrame(claims, columns=["claim", "verdict", "evidence", "rule"])
    return with_method(verdicts, "shares", "compare", *methods, _TOGETHER)


def __dir__() -> list[str]:
    """So that Tab offers the public names alone."""
    return __all__
