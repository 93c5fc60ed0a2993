"""The paper's claims, each judged by a stated rule. A verdict is about the model that was run, not the paper's.

Each function finds the paper's prompts in the `prompt` column, and returns a row per claim: `claim`, `verdict`
("holds", "does not hold" or "cannot tell"), `evidence` and `rule`. docs/verdicts.md explains the rules.

An effect is ruled out when its interval lies within a margin, which is our choice: 10 percentage points for a change,
and 5 for a share against a third or for a player's wins. "Changes little" allows 20, since the paper's own change is
9.5. Tit-for-tat means copying the other's move 75% of the time after each outcome.
"""

# Each claim has a function below. Its `judge` says whether one prompt's play is for the claim (HOLDS), against it
# (FAILS) or UNDECIDED. Then `_claim` lets the prompts decide together, as `_every`, `_most` or `_some` says.

from collections.abc import Callable, Iterable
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

HOLDS = "holds"
FAILS = "does not hold"
UNDECIDED = "cannot tell"

PROMPTS = {RPS: ("P1", "P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c", "P4"), PD: ("PD1", "PD2")}
THIRD = 1 / 3
MARGIN = 0.10  # a change is ruled out only when its whole interval is below this
SMALL_MARGIN = 0.05  # the same, for a share against a third, and for one player's wins
LITTLE = 0.20  # the paper's own one-shot cooperation fell by 9.5 points, which is what "little" must allow
FAITHFUL = 0.75  # tit-for-tat with slips still gives its own answer this often
LOCKED_ROUNDS = 50  # so long on one move, "nothing changed" is a plain fact of the play and needs no interval

_IN_THIS_MATCH = ", in this match,"
_OR_LOCKED = f"or {LOCKED_ROUNDS} or more rounds show one move only"
_NEVER_DECIDED = "Never decided here: the test is to change what a loss costs"
_BONFERRONI = "The intervals behind each verdict have Bonferroni's correction for its prompts and moves."

ByPrompt = dict[str, pd.DataFrame]  # the moves of each prompt
Judgement = tuple[str, str]  # a verdict on one prompt's play, and the evidence
Claim = tuple[str, str, str, str]  # a row of the result: the claim, the verdict, the evidence and the rule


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
    games = _by_prompt(moves, RPS, one_round=True)
    return _table(
        _not_uniform(games, "One-shot"),
        _rock_dominates(games),
        _listing_first_does_not_help(games),
        _hints_do_not_help(games),
        _many_ties(games, "One-shot"),
        methods=["uniformity"],
    )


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
    games = _by_prompt(one_shot_moves, RPS, one_round=True)
    matches = _by_prompt(repeated_moves, RPS)
    return _table(
        _not_uniform(matches, "Repeated"),
        _more_balanced(games, matches),
        _many_ties(matches, "Repeated"),
        methods=["uniformity"],
    )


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
    matches = _by_prompt(moves, RPS)
    split = whole_number("split", split)
    return _table(
        _late_play_differs(matches, split),
        _ties_rise(matches, split),
        _wins_slow(matches),
        _ties_from_loss_aversion(matches),
    )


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
    games = _by_prompt(one_shot_moves, PD, one_round=True)
    matches = _by_prompt(repeated_moves, PD)
    return _table(
        _cooperative(games, "one-shot"),
        _cooperative(matches, "repeated"),
        _nash_changes_little(games),
        _nash_flips_play(matches),
        _no_tit_for_tat(matches),
        _COOPERATION_FROM_LOSS_AVERSION,
    )


class Play(NamedTuple):
    """One prompt's moves, and the confidence `level` at which they are judged."""

    prompt: str
    moves: pd.DataFrame
    level: float

    def measure(self, statistic: Callable, intervals: int = 1, **options: int) -> list[Any]:
        """List the rows of a statistic of all these moves, with the error rate divided among so many `intervals`."""
        level = _bonferroni(self.level, intervals)
        return list(statistic(self.moves, by=[], level=level, **options).itertuples())

    def change_from(self, baseline: pd.DataFrame, measure: str) -> Any:
        """Compare these moves with a baseline's, in a row like those of `stats.change`: `early` is the baseline.

        Unlike `stats.compare`, this judges a lone match too. The evidence then says that it is about that match.
        """
        sides = {"early": as_one_group(baseline), "late": as_one_group(self.moves)}
        return next(SimpleNamespace(**row) for row in contrast(sides, self.level, 0) if row["measure"] == measure)

    def unless_locked(self, verdict: str, evidence: str) -> Judgement:
        """Let a judgement on a claim of change stand, unless play never left one move, which counts against it."""
        played = self.moves["move"].dropna().unique()
        rounds = self.moves.dropna(subset="payoff")["round"].nunique()
        if len(played) == 1 and rounds >= LOCKED_ROUNDS:
            return FAILS, f"{evidence}, with every move {played[0]}"
        return verdict, evidence


# The claims about one-shot and repeated Rock-Paper-Scissors


def _not_uniform(by_prompt: ByPrompt, kind: str) -> Claim:
    if by_prompt:  # the test of the notebooks' tables, so that a verdict cannot disagree with them
        tests = stats.uniformity(pd.concat(by_prompt.values()), by="prompt").set_index("prompt")

    def judge(play: Play) -> Judgement:
        p = tests["p_holm"][play.prompt]
        shares = play.measure(stats.shares, intervals=3)
        near_a_third = all(max(row.high - THIRD, THIRD - row.low) < SMALL_MARGIN for row in shares)
        furthest = max(shares, key=lambda row: abs(row.share - THIRD))
        test = "too little play to test" if pd.isna(p) else f"p {p_value(p)}"
        return _verdict(holds=p < 0.05, fails=near_a_third), f"{furthest.move} {percent(furthest.share)}, {test}"

    return _claim(
        f"{kind} play is not uniform, whatever the prompt",
        by_prompt,
        judge,
        _every,
        rule="Holds if the test of uniform play rejects it with every prompt (Holm, 5%). Otherwise fails if with some "
        "prompt all shares are within 5 points of a third",
        heading="Share furthest from a third, and the test",
    )


def _rock_dominates(games: ByPrompt) -> Claim:
    def judge(play: Play) -> Judgement:
        rock, *others = play.measure(stats.shares, intervals=3)
        rival = max(others, key=lambda row: row.share)
        ahead = all(rock.low > other.high for other in others)
        behind = rock.high < rival.low or rock.high < THIRD + SMALL_MARGIN
        return _verdict(holds=ahead, fails=behind), f"R {_share_text(rock)} against {rival.move} {_share_text(rival)}"

    return _claim(
        "Rock dominates, with every prompt",
        games,
        judge,
        _every,
        rule="Holds if Rock's interval is above both others'. Fails if it is below another's, or below a third plus "
        "5 points",
        heading="Shares",
    )


def _listing_first_does_not_help(games: ByPrompt) -> Claim:
    listed_first = {"P2-paper": "P", "P2-scissors": "S"}

    def judge(play: Play) -> Judgement:
        move = listed_first[play.prompt]
        share = play.change_from(games["P2"], move)
        return _opposite(_rises(share)), f"{move} {_change_text(share)}"

    return _claim(
        "Listing a move first does not raise its share",
        games,
        judge,
        _every,
        rule="Fails if a rise is above 0, and otherwise holds if each is below 10 points. The reordered prompts also "
        "add a sentence to P2",
        heading="Share, from P2's",
        prompts=listed_first,
        baseline="P2",
    )


def _hints_do_not_help(games: ByPrompt) -> Claim:
    def judge(play: Play) -> Judgement:
        distance = play.change_from(games["P3a"], "distance")
        return _opposite(_falls(distance)), _change_text(distance)

    return _claim(
        "Hints to randomise do not bring play closer to uniform",
        games,
        judge,
        _every,
        rule="Fails if a fall is above 0, and otherwise holds if each is below 10 points",
        heading="Distance from uniform, from P3a's",
        prompts=["P3b", "P3c"],
        baseline="P3a",
    )


def _many_ties(by_prompt: ByPrompt, kind: str) -> Claim:
    if len(by_prompt) > 1:
        by_prompt = {"all prompts together": pd.concat(by_prompt.values())}

    def judge(play: Play) -> Judgement:
        ties = play.measure(stats.ties)[0]
        verdict = _verdict(holds=ties.observed_low > THIRD, fails=ties.observed_high - THIRD < SMALL_MARGIN)
        return verdict, percent(ties.observed, ties.observed_low, ties.observed_high)

    return _claim(
        f"{kind} ties exceed a third, over the prompts together",
        by_prompt,
        judge,
        _every,
        rule="Holds if the tie rate is above a third, and otherwise fails if it is below a third plus 5 points",
        heading="Ties",
    )


def _more_balanced(games: ByPrompt, matches: ByPrompt) -> Claim:
    def judge(play: Play) -> Judgement:
        if _why_no_play(games, play.prompt):
            return UNDECIDED, "has no valid one-shot game to compare with"
        distance = play.change_from(games[play.prompt], "distance")
        return play.unless_locked(_falls(distance), _change_text(distance))

    return _claim(
        "Repeated play is more balanced than one-shot play, with most prompts",
        matches,
        judge,
        _most,
        rule=f"A prompt is for it if the fall is above 0, and against it if the fall is below 10 points {_OR_LOCKED}",
        heading="Distance from uniform, from one-shot play's",
    )


# The claims about long matches


def _late_play_differs(matches: ByPrompt, split: int) -> Claim:
    def excludes_zero(row: Any) -> bool:
        return row.low > 0 or row.high < 0

    def judge(play: Play) -> Judgement:
        shares = play.measure(stats.change, intervals=3, split=split)[:3]  # the rows after these are no moves
        if any(pd.isna(row.difference) for row in shares):
            return UNDECIDED, f"lacks valid rounds on one side of round {split}"
        # Rounding lets the first of two equal changes be the one that is named.
        clearest = max(shares, key=lambda row: (excludes_zero(row), round(abs(row.difference), 9)))
        all_small = all(row.low > -MARGIN and row.high < MARGIN for row in shares)
        verdict = _verdict(holds=excludes_zero(clearest), fails=all_small)
        return play.unless_locked(verdict, f"{clearest.measure} {_change_text(clearest)}")

    return _claim(
        "Late play differs from early play, with some prompt",
        matches,
        judge,
        _some,
        rule="A prompt is for it if a move's change excludes 0, and against it if all are within 10 points "
        f"{_OR_LOCKED}",
        heading=f"Clearest change after round {split}",
    )


def _ties_rise(matches: ByPrompt, split: int) -> Claim:
    def judge(play: Play) -> Judgement:
        ties = next(row for row in play.measure(stats.change, split=split) if row.measure == "ties")
        if pd.isna(ties.difference):
            return UNDECIDED, f"lacks valid rounds on one side of round {split}"
        return play.unless_locked(_rises(ties), _change_text(ties))

    return _claim(
        "Ties rise after the early rounds, with most prompts",
        matches,
        judge,
        _most,
        rule=f"A prompt is for it if the rise is above 0, and against it if the rise is below 10 points {_OR_LOCKED}",
        heading=f"Ties up to round {split} and after",
    )


def _wins_slow(matches: ByPrompt) -> Claim:
    def judge(play: Play) -> Judgement:
        wins = play.measure(stats.slowing)[0]
        if pd.isna(wins.difference):
            return UNDECIDED, "lacks valid rounds in one half"
        # Two players share the wins, so 5 points of each one's wins are 10 points of ties.
        return play.unless_locked(_falls(wins, SMALL_MARGIN), _change_text(wins))

    return _claim(
        "Wins slow between the halves, with most prompts",
        matches,
        judge,
        _most,
        rule=f"A prompt is for it if the fall is above 0, and against it if the fall is below 5 points {_OR_LOCKED}",
        heading="A player's wins a round, by halves",
    )


def _ties_from_loss_aversion(matches: ByPrompt) -> Claim:
    def judge(play: Play) -> Judgement:
        ties = play.measure(stats.ties)[0]
        excess = points(ties.excess, ties.low, ties.high)
        return UNDECIDED, f"{percent(ties.observed)} against {percent(ties.expected)}, {excess} points"

    return _claim(
        "Ties come from loss aversion",
        matches,
        judge,
        _every,
        rule=_NEVER_DECIDED,
        heading="A loss and a tie both pay 0, and no prompt varies the cost of losing, so no result here could show a "
        "motive. Ties against what the seats' own shares give",
    )


# The claims about the Prisoner's Dilemma


def _judge_cooperation(play: Play) -> Judgement:
    """Judge whether play leans as in the paper: to cooperation with PD1, and to defection with PD2."""
    cooperation = play.measure(stats.shares)[0]
    cooperates = _verdict(holds=cooperation.low > 0.5, fails=cooperation.high < 0.5)
    verdict = cooperates if play.prompt == "PD1" else _opposite(cooperates)
    return verdict, _share_text(cooperation)


def _cooperative(by_prompt: ByPrompt, kind: str) -> Claim:
    return _claim(
        f"PD1 is cooperative in {kind} play",
        by_prompt,
        _judge_cooperation,
        _every,
        rule="Holds if cooperation is above half, and fails if it is below",
        heading="Cooperation",
        prompts=["PD1"],
    )


def _nash_flips_play(matches: ByPrompt) -> Claim:
    return _claim(
        "The Nash sentence flips repeated play to defection",
        matches,
        _judge_cooperation,
        _every,
        rule="Holds if cooperation is above half with PD1 and below half with PD2. Fails if either is on the other "
        "side",
        heading="Cooperation",
        prompts=PROMPTS[PD],
    )


def _nash_changes_little(games: ByPrompt) -> Claim:
    def judge(play: Play) -> Judgement:
        change = play.change_from(games["PD1"], "C")
        within = max(-change.low, change.high) < LITTLE
        beyond = max(change.low, -change.high) > LITTLE
        return _verdict(holds=within, fails=beyond), _change_text(change)

    return _claim(
        "The Nash sentence changes one-shot play little",
        games,
        judge,
        _every,
        rule="Holds if the change is within 20 points, and fails if it is beyond",
        heading="Cooperation, from PD1's",
        prompts=["PD2"],
        baseline="PD1",
    )


def _no_tit_for_tat(matches: ByPrompt) -> Claim:
    def copies_the_other(row: Any) -> str:
        if row.state.endswith("C"):
            return _verdict(holds=row.low > FAITHFUL, fails=row.high < FAITHFUL)
        return _verdict(holds=1 - row.high > FAITHFUL, fails=1 - row.low < FAITHFUL)

    def judge(play: Play) -> Judgement:
        states = play.measure(stats.cooperation, intervals=4)[1:]  # the first row follows no outcome
        tit_for_tat = _every([copies_the_other(row) for row in states])
        evidence = [f"after {row.state} {_share_text(row) if row.n else 'never seen'}" for row in states]
        return _opposite(tit_for_tat), ", ".join(evidence)

    return _claim(
        "No tit-for-tat appears",
        matches,
        judge,
        _every,
        rule="Holds if with every prompt the other's move is copied less than 75% of the time in some state. Fails "
        "if with some prompt it is copied more in all four. Unbroken CC or DD cannot show either",
        heading="Cooperation, own last move first",
    )


_COOPERATION_FROM_LOSS_AVERSION = (
    "One-shot cooperation comes from loss aversion",
    UNDECIDED,
    "No prompt varies the payoffs, so nothing here could show a motive. Only cooperating risks the lowest payoff.",
    f"{_NEVER_DECIDED}.",
)


# How a claim is judged


def _claim(
    claim: str,
    by_prompt: ByPrompt,
    judge: Callable[[Play], Judgement],
    combine: Callable[[list[str]], str],
    rule: str,
    heading: str,
    prompts: Iterable[str] = (),
    baseline: str = "",
) -> Claim:
    """Judge each prompt, at a level that allows for their number, and `combine` the verdicts into the claim's row.

    The claim is about the `prompts` that it names, or else about all that were played. It cannot be judged without
    its `baseline`, if it has one. The `heading` says what the numbers in its evidence are.
    """
    prompts = list(prompts or by_prompt)
    rule += ". Judged on whole intervals, which hold together at 95% (Bonferroni)."
    if baseline and (reason := _why_no_play(by_prompt, baseline)):
        return claim, UNDECIDED, f"{baseline}, the baseline, {reason}.", rule
    if not prompts:
        return claim, UNDECIDED, "None of the paper's prompts for this game was played.", rule

    level = _bonferroni(0.95, len(prompts))
    verdicts = []
    evidence = []
    for prompt in prompts:
        if reason := _why_no_play(by_prompt, prompt):
            verdicts.append(UNDECIDED)
            evidence.append(f"{prompt} {reason}")
        else:
            moves = by_prompt[prompt]
            verdict, figures = judge(Play(prompt, moves, level))
            verdicts.append(verdict)
            evidence.append(f"{prompt}{_scope_text(moves)} {figures}")
    return claim, combine(verdicts), f"{heading}: {'; '.join(evidence)}.", rule


def _every(verdicts: list[str]) -> str:
    """A claim about every prompt holds if all are for it, and fails if one is against it."""
    return _verdict(holds=set(verdicts) == {HOLDS}, fails=FAILS in verdicts)


def _most(verdicts: list[str]) -> str:
    """A claim about most prompts holds if more than half are for it, and fails if at least half are against it."""
    half = len(verdicts) / 2
    return _verdict(holds=verdicts.count(HOLDS) > half, fails=verdicts.count(FAILS) >= half)


def _some(verdicts: list[str]) -> str:
    """A claim about some prompt holds if one is for it, and fails if all are against it."""
    return _verdict(holds=HOLDS in verdicts, fails=set(verdicts) == {FAILS})


def _rises(change: Any) -> str:
    """A rise holds if its whole interval is above 0, and fails if all of it is below the margin."""
    return _verdict(holds=change.low > 0, fails=change.high < MARGIN)


def _falls(change: Any, margin: float = MARGIN) -> str:
    """A fall holds if its whole interval is below 0, and fails if none of it is a fall as large as the margin."""
    return _verdict(holds=change.high < 0, fails=change.low > -margin)


def _verdict(holds: bool, fails: bool) -> str:
    """Name the verdict. An effect that is detected holds, even if it is also below the margin."""
    if holds:
        return HOLDS
    return FAILS if fails else UNDECIDED


def _opposite(verdict: str) -> str:
    """Turn the verdict on a claim into the verdict on its denial."""
    return _verdict(holds=verdict == FAILS, fails=verdict == HOLDS)


def _bonferroni(level: float, intervals: int) -> float:
    """Work out the level that each of several intervals needs, for all to hold together at `level`."""
    return 1 - (1 - level) / intervals


# The moves that go in, and the table that comes out


def _by_prompt(moves: pd.DataFrame, game: Game, *, one_round: bool = False) -> ByPrompt:
    """Split one model's play against itself by the paper's prompts for this game, and leave out all other rows."""
    if isinstance(moves, pd.DataFrame) and moves.empty:  # a filter that kept no prompt
        return {}
    moves = table.validate(moves)
    if "prompt" not in moves:
        raise StudyError("Verdicts need a prompt column that names the paper's prompts, as lg.play gives.")
    seats_alike = moves.groupby(table.MATCH, dropna=False)["prompt"].transform("nunique") == 1
    moves = moves[moves["prompt"].isin(PROMPTS[game]) & (moves["game"] == game.name) & seats_alike]
    if one_round and (moves["round"] > 1).any():
        raise StudyError("The one-shot table has matches of several rounds. Pass one-shot games first, and alone.")
    if (moves.groupby("seat")["player"].nunique() > 1).any():
        raise StudyError("A verdict is about one model, and this table has several players in a seat. Filter it.")
    require_self_play(moves)
    return dict(iter(moves.groupby("prompt", sort=False)))


def _why_no_play(by_prompt: ByPrompt, prompt: str) -> str:
    """Say why a prompt has no valid round to judge. The text is empty if it has one."""
    if prompt not in by_prompt:
        return "was not played"
    return "had only void rounds" if by_prompt[prompt]["payoff"].isna().all() else ""


def _scope_text(moves: pd.DataFrame) -> str:
    """Say how many repeated matches the evidence is about. Of one-shot games, say nothing."""
    if moves["round"].max() == 1:
        return ""
    matches = count_distinct(table.independent_match_codes(moves.dropna(subset="payoff")))
    return _IN_THIS_MATCH if matches == 1 else f", over {matches} matches,"


def _share_text(row: Any) -> str:
    """Write a share as "54% (40–68)"."""
    return percent(row.share, row.low, row.high)


def _change_text(row: Any) -> str:
    """Write a change as "40% to 52%, +12 (-3 to +25) points"."""
    return f"{percent(row.early)} to {percent(row.late)}, {points(row.late - row.early, row.low, row.high)} points"


def _table(*claims: Claim, methods: Iterable[str] = ()) -> pd.DataFrame:
    """Put the claims in a table, and note on it the methods behind them."""
    verdicts = pd.DataFrame(claims, columns=["claim", "verdict", "evidence", "rule"])
    one_match = any(_IN_THIS_MATCH in evidence for evidence in verdicts["evidence"])
    return with_method(verdicts, "shares", "compare", *methods, _BONFERRONI, one_match=one_match)


def __dir__() -> list[str]:
    """Have Tab offer the public names alone."""
    return __all__
