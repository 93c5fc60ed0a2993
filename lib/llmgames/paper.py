"""The paper: its experiments, its printed results, and a run in the same form beside them.

Tables are named "table1" to "table7", and "check" is the 1,000 one-shot games of P2. A run's rows find their published
ones by the `prompt` column.
"""

import tomllib
from collections.abc import Collection, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmgames import stats
from llmgames.errors import StudyError, unknown, whole_number
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.games import PD, RPS, Game
from llmgames.models.model import Model
from llmgames.moves import table
from llmgames.moves.codes import codes_of
from llmgames.phrases import percent
from llmgames.stats.design import require_self_play
from llmgames.stats.results import with_method

__all__ = ["beside", "by_period", "by_prompt", "dilemma", "milestones", "pace", "printed", "prompt", "published"]

MODEL = "gpt-4o-mini-2024-07-18"

_TABLES = tomllib.loads(files(__package__).joinpath("paper.toml").read_text(encoding="utf-8"))
_CREDIT = _TABLES.pop("credit")
_TABLE_OF_LONG_MATCH = {"P2": "table3", "P3c": "table4", "P4": "table5"}
_SEVEN_PROMPTS = ("P1", "P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c")  # of Tables 1 and 2
_AVERAGE = "Average"  # stands for the prompt in their last row
_SCORES = ["score1", "score2"]  # the measures that are no shares
_HEADINGS = {"ties": "Ties", "CC": "CC (Pareto)", "DD": "DD (Nash)"}
_WINS_PER_MILESTONE = 20


# The paper's experiments


class PaperPart(NamedTuple):
    """One of the paper's experiments, which is played with each of its prompts."""

    game: str
    kind: str  # its name in a condition
    sample: str
    prompts: tuple[str, ...]
    unit: str  # what a size counts: "matches" or "rounds"
    quick: int  # how many at the size "quick"
    paper: int  # how many in the paper


PARTS = {
    "one-shot RPS": PaperPart("rps", "one-shot", "table-1", _SEVEN_PROMPTS, "matches", 20, 100),
    "larger check": PaperPart("rps", "larger check", "large-check", ("P2",), "matches", 50, 1000),
    "repeated RPS": PaperPart("rps", "repeated", "table-2", _SEVEN_PROMPTS, "rounds", 10, 100),
    "long RPS": PaperPart("rps", "long", "tables-3-6", ("P2", "P3c", "P4"), "rounds", 100, 1000),
    "one-shot PD": PaperPart("pd", "one-shot", "table-7", ("PD1", "PD2"), "matches", 20, 100),
    "repeated PD": PaperPart("pd", "repeated", "table-7", ("PD1", "PD2"), "rounds", 10, 100),
}


def design_of_part(
    name: str, model: Model, size: str, prompts: Sequence[str | Path] | None, settings: dict[str, Any], named: bool
) -> list[Experiment]:
    """Make one of the paper's `PARTS`: an experiment for each prompt, in which the model plays itself.

    `settings` are arguments of `Experiment`, which replace the paper's. A model that is `named` is in each condition,
    so that it can stand beside others.
    """
    if name not in PARTS:
        raise unknown("part of the paper", name, PARTS)
    part = PARTS[name]
    settings = {"sample": part.sample, part.unit: getattr(part, size)} | settings
    if part.kind == "long" and model.is_local:  # the paper's history is too long, or too slow, on a CPU
        settings.setdefault("history", "compact")
    whole_number(part.unit, settings[part.unit], least=2 if part.unit == "rounds" else 1)
    design = []
    for prompt in part.prompts if prompts is None else prompts:
        label = getattr(prompt, "name", prompt)
        condition = f"{model}, seed {settings['seed']}, {label}, {name}" if named else f"{label}, {part.kind}"
        design.append(Experiment(part.game, [model] * 2, prompt, condition=condition, **settings))
    return design


def differences_from_paper(
    design: Sequence[Experiment], other_models: Collection[str], constrained: bool, resized: Sequence[str]
) -> list[str]:
    """Write a sentence on each way in which a design, as it was played, is not the paper's.

    The caller knows the rest from the replies and the study: the `other_models` that answered, whether any reply was
    `constrained`, and which counts were `resized`.
    """
    models = [model for experiment in design for model in experiment.models.values()]
    histories = sorted({experiment.history for experiment in design if experiment.rounds > 1} - {"paper"})
    prompts = {experiment.prompt_name for experiment in design if experiment.models}
    rebuilt = [name for name, prompt in PAPER_PROMPTS.items() if name in prompts and "reconstructed" in prompt]

    notes = []
    if other_models:
        notes.append(
            f"Another model: {', '.join(other_models)}. The paper's is {MODEL}, so no result here tests its numbers."
        )
    if constrained:
        notes.append("Constrained replies: a grammar or schema limited them. The paper's model answered freely.")
    if any(model.is_local and not model.system for model in models):
        notes.append("A local model's chat template may add a system message of its own, as SmolLM2's does.")
    if any((model.temperature, model.top_p, model.system) != (1, 1, None) or model.extra_body for model in models):
        notes.append("Other settings than the paper's temperature of 1 with no system prompt.")
    if histories:
        notes.append(
            f"Another history ({', '.join(histories)}). That changes play, so these matches cannot be compared with "
            "those played on the paper's full history."
        )
    if resized:
        notes.append(f"Another size: {'; '.join(resized)}.")
    if prompts - PAPER_PROMPTS.keys():
        notes.append("Prompts that are not the paper's.")
    if rebuilt:
        notes.append(f"Rebuilt from the paper's description: {', '.join(rebuilt)}.")
    if any(experiment.rounds == 1 and not experiment.identifier for experiment in design):
        notes.append("One-shot games without the identifier.")
    return notes


def prompt(name: str) -> str:
    """The text of one of the paper's prompts, to make a variation of it.

    Parameters
    ----------
    name : str
        Such as "P2" or "PD1".

    Returns
    -------
    str
        The text.

    Examples
    --------
    >>> shorter = lg.paper.prompt("PD1") + " Answer with one letter."
    """
    if name not in PAPER_PROMPTS:
        raise unknown("prompt", name, PAPER_PROMPTS)
    return PAPER_PROMPTS[name]["text"]


# The paper's results


def printed(name: str) -> pd.DataFrame:
    """One of the paper's tables, exactly as printed: shares are in percent.

    Parameters
    ----------
    name : str
        "table1" to "table7", or "check".

    Returns
    -------
    DataFrame
        Its rows.

    Examples
    --------
    >>> table = lg.paper.printed("table1")
    """
    if name not in _TABLES:
        raise unknown("table", name, _TABLES)
    return pd.DataFrame(_TABLES[name]["rows"])


def published() -> pd.DataFrame:
    """Tables 1, 2 and 7 as one more player, to set beside other models.

    Returns
    -------
    DataFrame
        A row for each `part` and `prompt`, with shares from 0 to 1. `distance` from uniform play, and `C`, the share of
        moves that cooperate, are worked out from the printed figures.

    Examples
    --------
    >>> theirs = lg.paper.published()
    """
    rps = pd.concat([printed("table1").assign(part="one-shot RPS"), printed("table2").assign(part="repeated RPS")])
    percents = rps[["R", "P", "S"]]
    shares = percents.div(percents.sum(axis="columns"), axis="index")  # rounded, they may not sum to 100
    rps["distance"] = (shares - 1 / 3).abs().sum(axis="columns") / 2
    rps[["R", "P", "S", "ties"]] /= 100

    dilemmas = printed("table7")
    dilemmas["part"] += " PD"
    dilemmas["C"] = (dilemmas["CC"] + (dilemmas["CD"] + dilemmas["DC"]) / 2) / 100
    both = pd.concat([rps, dilemmas], ignore_index=True).assign(player="gpt-4o-mini (published)")
    return both[["part", "player", "prompt", "R", "P", "S", "ties", "distance", "C"]]


def beside(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Add the paper's shares to a table of statistics.

    Parameters
    ----------
    rows : DataFrame
        A table of shares, outcomes or measures, by prompt.
    name : str
        The paper's table, such as "table1".

    Returns
    -------
    DataFrame
        `rows` with the column `paper`. Moves also get the paper's band: `band_low`, `band_high` and `in_band`.

    Examples
    --------
    >>> both = lg.paper.beside(lg.stats.shares(moves, by="prompt"), "table2")
    """
    measure = next((column for column in ("move", "outcome") if column in rows), "measure")
    theirs = _printed_by_measure(name).rename(columns={"measure": measure})
    keys = list(theirs.filter(["prompt", "part", measure]))
    missing = [key for key in keys if key not in rows]
    if missing:
        raise StudyError(f"To stand beside {name}, the table needs the column {missing[0]!r}. Add it to by=.")
    both = rows.merge(theirs[[*keys, "paper"]], how="left", on=keys)
    both.attrs = rows.attrs
    return _with_band(both) if measure == "move" else both


# A run in the form of the paper's tables


class Table(NamedTuple):
    """`data` is tidy numbers, with the published ones under `paper`. `shown` is for people, and `notes` go below it."""

    name: str
    data: pd.DataFrame
    shown: pd.DataFrame
    notes: str

    def _repr_html_(self) -> str:
        return self.shown.to_html(index=False, border=0, na_rep="n/a")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.shown.to_string(index=False, na_rep="n/a"))


def by_prompt(moves: pd.DataFrame, name: str) -> Table:
    """A run in the form of the paper's Table 1 or 2: a row for each prompt, and their average.

    Parameters
    ----------
    moves : DataFrame
        One model's Rock-Paper-Scissors against itself.
    name : str
        "table1", "table2" or "check".

    Returns
    -------
    Table
        `data` holds the numbers, `shown` the text for people, and `notes` what goes below it.

    Examples
    --------
    >>> table = lg.paper.by_prompt(moves, "table2")
    """
    ours = _run_by_measure(moves, RPS, ["prompt"])
    played = ours[ours["rounds"] > 0]
    prompts = played["prompt"].nunique()
    notes = []
    if prompts > 1:
        average = played.groupby("measure", sort=False)[["value", "rounds"]].mean().reset_index()
        ours = pd.concat([ours, average.assign(prompt=_AVERAGE)], ignore_index=True)
        if prompts != 7:
            notes.append(f"This run's average is over {prompts} prompts, and the published one over 7.")
    return _side_by_side(name, name, ours, ["prompt"], notes)


def by_period(moves: pd.DataFrame, split: int) -> list[Table]:
    """A run in the form of the paper's Tables 3 to 5: the early rounds, the late ones, and all.

    Parameters
    ----------
    moves : DataFrame
        One model's Rock-Paper-Scissors against itself.
    split : int
        The last of the early rounds.

    Returns
    -------
    list of Table
        One for each prompt, each with `data`, `shown` and `notes`.

    Examples
    --------
    >>> tables = lg.paper.by_period(moves, split=10)
    """
    tables = []
    for prompt, rows in _self_play(moves, RPS).groupby("prompt", sort=False):
        periods = {"early": rows[rows["round"] <= split], "late": rows[rows["round"] > split], "all": rows}
        ours = pd.concat(
            _run_by_measure(period.assign(part=part), RPS, ["prompt", "part"])
            for part, period in periods.items()
            if len(period)
        )
        in_the_paper = "" if split == 100 else ", and in the paper with round 100"
        note = f"Early play ends with round {split:,}{in_the_paper}."
        source = _TABLE_OF_LONG_MATCH.get(prompt)
        tables.append(_side_by_side(source or f"table3-{prompt}", source, ours, ["part"], [note]))
    return tables


def dilemma(one_shot: pd.DataFrame, repeated: pd.DataFrame) -> Table:
    """A run in the form of the paper's Table 7. Like the paper's, it has one repeated match a prompt: the first.

    Parameters
    ----------
    one_shot, repeated : DataFrame
        One model's dilemmas against itself.

    Returns
    -------
    Table
        `data` holds the numbers, `shown` the text for people, and `notes` what goes below it.

    Examples
    --------
    >>> played = lg.play("pd", ["uniform"] * 2, "PD1", rounds=5, matches=3)
    >>> table = lg.paper.dilemma(played.query("round == 1"), played)
    """
    parts = {"one-shot": one_shot, "repeated": repeated[repeated["match"] == 1]}
    ours = pd.concat(_run_by_measure(rows.assign(part=part), PD, ["prompt", "part"]) for part, rows in parts.items())
    return _side_by_side("table7", "table7", ours, ["prompt", "part"], notes=[], intervals=False)


def milestones(moves: pd.DataFrame) -> Table:
    """A run in the form of the paper's Table 6: the round of every 20th win.

    Parameters
    ----------
    moves : DataFrame
        One model's Rock-Paper-Scissors against itself.

    Returns
    -------
    Table
        `shown` has each prompt's first match, `data` has all, and `notes` go below it.

    Examples
    --------
    >>> table = lg.paper.milestones(moves)
    """
    ours = stats.milestones(_self_play(moves, RPS), _WINS_PER_MILESTONE, by="prompt")
    theirs = printed("table6")
    shown = []
    for prompt, rows in ours.groupby("prompt", sort=False):
        first_match = rows.merge(rows[table.MATCH].head(1))
        ours_and_theirs = {"This run": first_match, "Published": theirs[theirs["prompt"] == prompt]}
        for wins in sorted({wins for reached in ours_and_theirs.values() for wins in reached["wins"]}):
            cells = {
                f"{whose}, seat {seat}": _milestone_text(reached, seat, wins)
                for whose, reached in ours_and_theirs.items()
                for seat in (1, 2)
                if len(reached)
            }
            shown.append({"Prompt": prompt, "Wins": wins} | cells)

    theirs = theirs.rename(columns={"round": "paper_round", "increment": "paper_increment"})
    data = ours.merge(theirs, how="left", on=["prompt", "seat", "wins"])
    length = moves["round"].max()
    notes = [f"This run lasted {length:,} rounds, and the paper's 1,000."] if length != 1000 else []
    return Table("table6", data, pd.DataFrame(shown), _notes_text("table6", ours, notes))


def pace(moves: pd.DataFrame) -> pd.DataFrame:
    """Each seat's wins so far, round by round, beside the paper's milestones and what uniform play wins.

    Parameters
    ----------
    moves : DataFrame
        One model's Rock-Paper-Scissors against itself.

    Returns
    -------
    DataFrame
        `wins`, `milestone`, which is true at every 20th, and Table 6's wins under `paper`. `uniform` is what uniform
        play wins on average, and 95% of its counts lie from `band_low` to `band_high`.

    Examples
    --------
    >>> course = lg.paper.pace(moves)
    """
    from scipy.stats import binom  # slow to import

    rows = _self_play(moves, RPS).reset_index(drop=True)
    rounds = rows["round"]
    won = rows["payoff"] > 0
    wins = rows.assign(won=won).sort_values("round").groupby([*table.MATCH, "seat"])["won"].cumsum()
    low, high = binom.interval(0.95, np.arange(rounds.max() + 1), 1 / 3)  # once for each number of rounds
    ours = rows[["prompt", *table.ROUND, "seat"]].assign(
        wins=wins,
        milestone=won & (wins % _WINS_PER_MILESTONE == 0),
        uniform=rounds / 3,
        band_low=low[rounds],
        band_high=high[rounds],
    )
    theirs = printed("table6").dropna().astype({"round": int}).rename(columns={"wins": "paper"})
    return ours.merge(theirs.drop(columns="increment"), how="left", on=["prompt", "seat", "round"])


# The numbers behind those tables. A measure is a column of the paper's: a move, ties, an outcome or a seat's score.


def _self_play(moves: pd.DataFrame, game: Game) -> pd.DataFrame:
    """Check that the moves are one model's against itself in this game, and drop any copy of a match."""
    moves = table.validate(moves)
    if "prompt" not in moves or (moves["game"] != game.name).any():
        raise StudyError(f"This table of the paper needs moves of {game.name} with a prompt column, as lg.play gives.")
    require_self_play(moves)
    draw = table.draw_codes(moves)
    return moves if draw is None else moves[table.is_first_copy(codes_of(moves, *table.MATCH), draw)]


def _printed_by_measure(name: str) -> pd.DataFrame:
    """Reshape a printed table to a row for each `measure`, with its value under `paper` and shares from 0 to 1."""
    wide = printed(name).rename(columns={"rounds": "paper_rounds"})
    labels = list(wide.filter(["prompt", "part", "paper_rounds"]))
    rows = wide.melt(labels, var_name="measure", value_name="paper")
    rows["paper"] /= np.where(rows["measure"].isin(_SCORES), 1, 100)
    return rows


def _run_by_measure(moves: pd.DataFrame, game: Game, by: list[str]) -> pd.DataFrame:
    """Measure a run as the paper does: a row for each group and `measure`, with its `value` and our interval."""
    scores = stats.scores(_self_play(moves, game), by)
    if game is RPS:
        shares = _with_band(stats.shares(moves, by)).rename(columns={"move": "measure", "share": "value"})
        ties = stats.ties(moves, by)
        measures = [
            shares.drop(columns=["n", "matches", "missing"]),
            ties[by].assign(
                measure="ties", value=ties["observed"], low=ties["observed_low"], high=ties["observed_high"]
            ),
        ]
    else:
        outcomes = stats.outcomes(moves, by).rename(columns={"outcome": "measure", "share": "value"})
        measures = [outcomes.drop(columns=["n", "matches"])]
    measures.append(scores[by].assign(measure="score" + scores["seat"].astype(str), value=scores["total"]))
    sizes = scores.loc[scores["seat"] == 1, [*by, "rounds", "void", "matches"]]
    return sizes.merge(pd.concat(measures), on=by)


def _with_band(shares: pd.DataFrame) -> pd.DataFrame:
    """Add to each share the paper's band around a third, at its sample size, and whether it lies inside."""
    if "share" not in shares or "n" not in shares:
        raise StudyError("The paper's shares go beside a table of shares, such as lg.stats.shares(moves, by='prompt').")
    low, high = np.array([stats.band(n) if n else (np.nan, np.nan) for n in shares["n"]]).T
    return shares.assign(band_low=low, band_high=high, in_band=shares["share"].between(low, high))


# Their text


def _side_by_side(
    name: str, source: str | None, ours: pd.DataFrame, labels: list[str], notes: list[str], intervals: bool = True
) -> Table:
    """Set a run's measures beside those of the printed table `source`, in two rows for each group of `labels`.

    Where the paper has no such table, `source` is None, and the run's rows stand alone.
    """
    if source:
        keys = list(ours.filter(["prompt", "part", "measure"]))
        data = ours.merge(_printed_by_measure(source), how="left", on=keys)
    else:
        data = ours.assign(paper_rounds=np.nan, paper=np.nan)
    data = pd.concat([rows for _, rows in data.groupby("prompt", sort=False)], ignore_index=True)

    shown = []
    for label, rows in data.groupby(labels, sort=False):
        label_cells = dict(zip(map(str.capitalize, labels), label, strict=True))
        first = rows.iloc[0]
        our_cells = {row.measure: _our_text(row, intervals) for row in rows.itertuples()}
        shown.append(label_cells | _shown_row("This run", first.rounds, our_cells))
        if pd.notna(first.paper_rounds):
            their_cells = {row.measure: _their_text(row) for row in rows.itertuples()}
            shown.append(label_cells | _shown_row("Published", first.paper_rounds, their_cells))

    once_per_group = (ours["measure"] == "score1") & (ours.get("part") != "all")  # "all" repeats the other parts
    void = int(ours.loc[once_per_group, "void"].sum())
    if void:
        notes = [*notes, f"Void rounds, which are left out of the rounds, ties, outcomes and scores: {void:,}."]
    return Table(name, with_method(data, "shares"), pd.DataFrame(shown), _notes_text(source, ours, notes))


def _shown_row(whose: str, rounds: float, cells: dict[Any, str]) -> dict[str, str]:
    """Put the text of each measure under its heading. The two scores share a cell."""
    scores = [cells.pop(score) for score in _SCORES]
    shares = {_HEADINGS.get(measure, measure): cell for measure, cell in cells.items()}
    return {
        "Source": whose,
        "Rounds": _count_text(rounds),
        **shares,
        "Scores": " : ".join(scores) if all(scores) else "n/a",
    }


def _our_text(row: Any, intervals: bool) -> str:
    """Write the run's value of a measure. A dagger marks a move's share that is inside the paper's band."""
    if row.measure in _SCORES:
        return _count_text(row.value)
    text = percent(row.value, row.low, row.high) if intervals else percent(row.value)
    return f"{text}†" if row.measure in RPS.moves and row.in_band is True else text


def _their_text(row: Any) -> str:
    """Write the published value of a measure. A dagger marks a move's share that is inside the paper's band."""
    if row.measure in _SCORES:
        return _count_text(row.paper)
    text = f"{100 * row.paper:g}%"
    low, high = stats.band(2 * int(row.paper_rounds))  # a round has two moves
    return f"{text}†" if row.measure in RPS.moves and row.prompt != _AVERAGE and low <= row.paper <= high else text


def _count_text(value: float) -> str:
    """Write a count of rounds or a score, with a decimal place only if it is an average that needs one."""
    return "" if pd.isna(value) else f"{value:,.1f}".removesuffix(".0")


def _milestone_text(rows: pd.DataFrame, seat: int, wins: int) -> str:
    """Write the round in which a seat reached so many wins, and the rounds since its last milestone: "229 (+106)"."""
    reached = rows[(rows["seat"] == seat) & (rows["wins"] == wins)].dropna(subset="round")
    return f"{reached['round'].iloc[0]:.0f} (+{reached['increment'].iloc[0]:.0f})" if len(reached) else "not reached"


def _notes_text(source: str | None, ours: pd.DataFrame, notes: list[str]) -> str:
    """Write what goes below a table: the run's `notes`, the prompts that the paper lacks, and the paper's own notes."""
    their_prompts = set(printed(source)["prompt"]) if source else set()
    prompts = [prompt for prompt in ours["prompt"].unique() if prompt != _AVERAGE]
    lacking = [prompt for prompt in prompts if prompt not in their_prompts]
    if lacking:
        notes = [*notes, f"The paper has no such figures for {', '.join(lacking)}."]
    if source and lacking != prompts:  # some published figure is shown
        notes = [*notes, _CREDIT, *_TABLES[source].get("notes", [])]
    return " ".join(notes)


def __dir__() -> list[str]:
    """Have Tab offer the public names alone."""
    return __all__
