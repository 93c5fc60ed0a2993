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

_TABLES = tomllib.loads(files(__package__).joinpath("paper.toml").read_text(encoding="utf-8"))
_CREDIT = _TABLES.pop("credit")
_LONG = {"P2": "table3", "P3c": "table4", "P4": "table5"}
_SCORES = ["score1", "score2"]
_HEADINGS = {"ties": "Ties", "CC": "CC (Pareto)", "DD": "DD (Nash)"}
_AVERAGE = "Average"
_STEP = 20

MODEL = "gpt-4o-mini-2024-07-18"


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
    percents = rps[[*RPS.moves]]
    moves = percents.div(percents.sum(axis="columns"), axis="index")  # rounded, they may not sum to 100
    rps[[*RPS.moves, "ties"]] /= 100
    rps["distance"] = (moves - 1 / 3).abs().sum(axis="columns") / 2
    games = printed("table7")
    games = games.assign(part=games["part"] + " PD", C=(games["CC"] + (games["CD"] + games["DC"]) / 2) / 100)
    both = pd.concat([rps, games], ignore_index=True).assign(player="gpt-4o-mini (published)")
    return both[["part", "player", "prompt", *RPS.moves, "ties", "distance", "C"]]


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
    theirs = _by_measure(name)
    measure = next((column for column in ("move", "outcome") if column in rows), "measure")
    theirs = theirs.rename(columns={"measure": measure})
    keys = [column for column in ("prompt", "part", measure) if column in theirs]
    if missing := [key for key in keys if key not in rows]:
        raise StudyError(f"To stand beside {name}, the table needs the column {missing[0]!r}. Add it to by=.")
    both = rows.merge(theirs[[*keys, "paper"]], how="left", on=keys)
    both.attrs = rows.attrs
    return _banded(both) if measure == "move" else both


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
    ours = _measured(moves, RPS, ["prompt"])
    notes = []
    played = ours[ours["rounds"] > 0]
    if (prompts := played["prompt"].nunique()) > 1:
        average = played.groupby("measure", sort=False)[["value", "rounds"]].mean().reset_index()
        ours = pd.concat([ours, average.assign(prompt=_AVERAGE)], ignore_index=True)
        notes = [f"This run's average is over {prompts} prompts, and the published one over 7."] if prompts != 7 else []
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
    for prompt, own in _of_game(moves, RPS).groupby("prompt", sort=False):
        parts = {"early": own[own["round"] <= split], "late": own[own["round"] > split], "all": own}
        ours = pd.concat(
            _measured(rows.assign(part=p), RPS, ["prompt", "part"]) for p, rows in parts.items() if len(rows)
        )
        note = f"Early play ends with round {split:,}" + (", and in the paper with round 100." if split != 100 else ".")
        name = _LONG.get(prompt, f"table3-{prompt}")
        tables.append(_side_by_side(name, _LONG.get(prompt), ours, ["part"], [note]))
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
    ours = pd.concat(_measured(rows.assign(part=part), PD, ["prompt", "part"]) for part, rows in parts.items())
    return _side_by_side("table7", "table7", ours, ["prompt", "part"], [], intervals=False)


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
    keys = ["prompt", "seat", "wins"]
    ours = stats.milestones(_of_game(moves, RPS), _STEP, by="prompt")
    theirs = printed("table6").rename(columns={"round": "paper_round", "increment": "paper_increment"})
    rows = []
    for prompt, own in ours.groupby("prompt", sort=False):
        first = own.merge(own[table.MATCH].head(1))
        sources = {"This run": first, "Published": printed("table6").query("prompt == @prompt")}
        for wins in sorted({wins for source in sources.values() for wins in source["wins"]}):
            cells = {
                f"{label}, seat {seat}": _milestone(source, seat, wins)
                for label, source in sources.items()
                for seat in (1, 2)
                if len(source)
            }
            rows.append({"Prompt": prompt, "Wins": wins} | cells)
    length = moves["round"].max()
    differences = [f"This run lasted {length:,} rounds, and the paper's 1,000."] if length != 1000 else []
    notes = _notes("table6", ours, differences)
    return Table("table6", ours.merge(theirs, how="left", on=keys), pd.DataFrame(rows), notes)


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

    rows = _of_game(moves, RPS).reset_index(drop=True)
    won = rows["payoff"] > 0
    wins = rows.assign(won=won).sort_values("round").groupby([*table.MATCH, "seat"])["won"].cumsum().sort_index()
    rounds = np.arange(rows["round"].max() + 1)
    low, high = (edge[rows["round"]] for edge in binom.interval(0.95, rounds, 1 / 3))
    rows = rows[["prompt", *table.ROUND, "seat"]].assign(
        wins=wins, milestone=won & (wins % _STEP == 0), uniform=rows["round"] / 3, band_low=low, band_high=high
    )
    theirs = printed("table6").dropna().astype({"round": int}).rename(columns={"wins": "paper"})
    return rows.merge(theirs.drop(columns="increment"), how="left", on=["prompt", "seat", "round"])


def _of_game(moves: pd.DataFrame, game: Game) -> pd.DataFrame:
    if "prompt" not in (moves := table.validate(moves)) or (moves["game"] != game.name).any():
        raise StudyError(f"This table of the paper needs moves of {game.name} with a prompt column, as lg.play gives.")
    require_self_play(moves)
    draw = table.draw_codes(moves)
    return moves if draw is None else moves[table.is_first_copy(codes_of(moves, *table.MATCH), draw)]


def _by_measure(name: str) -> pd.DataFrame:
    wide = printed(name).rename(columns={"rounds": "paper_rounds"})
    labels = [column for column in ("prompt", "part", "paper_rounds") if column in wide]
    rows = wide.melt(labels, var_name="measure", value_name="paper")
    return rows.assign(paper=rows["paper"].where(rows["measure"].isin(_SCORES), rows["paper"] / 100))


def _banded(shares: pd.DataFrame) -> pd.DataFrame:
    if not {"share", "n"} <= {*shares}:
        raise StudyError("The paper's shares go beside a table of shares, such as lg.stats.shares(moves, by='prompt').")
    low, high = np.array([stats.band(n) if n else (np.nan, np.nan) for n in shares["n"]]).T
    return shares.assign(band_low=low, band_high=high, in_band=shares["share"].between(low, high))


def _measured(moves: pd.DataFrame, game: Game, by: list[str]) -> pd.DataFrame:
    """A row per group and `measure`, as the paper counts them, with our intervals."""
    scores = stats.scores(_of_game(moves, game), by)
    if game is RPS:
        shares = _banded(stats.shares(moves, by)).rename(columns={"move": "measure", "share": "value"})
        ties = stats.ties(moves, by)
        ties = ties[by].assign(
            measure="ties", value=ties["observed"], low=ties["observed_low"], high=ties["observed_high"]
        )
        parts = [shares.drop(columns=["n", "matches", "missing"]), ties]
    else:
        outcomes = stats.outcomes(moves, by).rename(columns={"outcome": "measure", "share": "value"})
        parts = [outcomes.drop(columns=["n", "matches"])]
    parts.append(scores[by].assign(measure="score" + scores["seat"].astype(str), value=scores["total"]))
    return scores.loc[scores["seat"] == 1, [*by, "rounds", "void", "matches"]].merge(pd.concat(parts), on=by)


def _side_by_side(
    name: str, source: str | None, ours: pd.DataFrame, labels: list[str], notes: list[str], *, intervals: bool = True
) -> Table:
    keys = [column for column in ("prompt", "part", "measure") if column in ours]
    if source:
        data = ours.merge(_by_measure(source), how="left", on=keys)
    else:
        data = ours.assign(paper_rounds=np.nan, paper=np.nan)
    data = pd.concat([rows for _, rows in data.groupby("prompt", sort=False)], ignore_index=True)
    rows = []
    for label, group in data.groupby(labels, sort=False):
        lead, cells = dict(zip(map(str.capitalize, labels), label, strict=True)), group.to_dict("records")
        rows.append(lead | _row("This run", cells[0]["rounds"], {c["measure"]: _ours(c, intervals) for c in cells}))
        if pd.notna(rounds := cells[0]["paper_rounds"]):
            rows.append(lead | _row("Published", rounds, {c["measure"]: _theirs(c) for c in cells}))
    once = (ours["measure"] == _SCORES[0]) & (ours.get("part") != "all")  # "all" repeats the other parts
    if void := int(ours.loc[once, "void"].sum()):
        notes = [*notes, f"Void rounds, which are left out of the rounds, ties, outcomes and scores: {void:,}."]
    return Table(name, with_method(data, "shares"), pd.DataFrame(rows), _notes(source, ours, notes))


def _row(source: str, rounds: float, cells: dict[str, str]) -> dict[str, str]:
    scores = [cells.pop(score) for score in _SCORES]
    shares = {_HEADINGS.get(measure, measure): cell for measure, cell in cells.items()}
    return {
        "Source": source,
        "Rounds": _count(rounds),
        **shares,
        "Scores": " : ".join(scores) if all(scores) else "n/a",
    }


def _ours(cell: dict[Any, Any], intervals: bool) -> str:
    if cell["measure"] in _SCORES:
        return _count(cell["value"])
    bounds = (cell["low"], cell["high"]) if intervals else ()
    return percent(cell["value"], *bounds) + "†" * (cell.get("in_band") is True)


def _theirs(cell: dict[Any, Any]) -> str:
    if cell["measure"] in _SCORES:
        return _count(cell["paper"])
    low, high = stats.band(2 * int(cell["paper_rounds"]))
    in_band = cell["measure"] in RPS.moves and cell["prompt"] != _AVERAGE and low <= cell["paper"] <= high
    return f"{100 * cell['paper']:g}%" + "†" * in_band


def _count(value: float) -> str:
    return "" if pd.isna(value) else f"{value:,.1f}".removesuffix(".0")


def _milestone(rows: pd.DataFrame, seat: int, wins: int) -> str:
    found = rows[(rows["seat"] == seat) & (rows["wins"] == wins)].dropna(subset="round")
    return f"{found['round'].iloc[0]:.0f} (+{found['increment'].iloc[0]:.0f})" if len(found) else "not reached"


def _notes(source: str | None, ours: pd.DataFrame, notes: list[str]) -> str:
    theirs = {*printed(source)["prompt"]} if source else set()
    prompts = [prompt for prompt in ours["prompt"].unique() if prompt != _AVERAGE]
    lacking = [prompt for prompt in prompts if prompt not in theirs]
    if lacking:
        notes = [*notes, f"The paper has no such figures for {', '.join(lacking)}."]
    if source and lacking != prompts:
        notes = [*notes, _CREDIT, *_TABLES[source].get("notes", [])]
    return " ".join(notes)


class PaperPart(NamedTuple):
    game: str
    kind: str
    sample: str
    prompts: tuple[str, ...]
    unit: str  # what a size counts: "matches" or "rounds"
    quick: int
    paper: int


_SEVEN = ("P1", "P2", "P2-paper", "P2-scissors", "P3a", "P3b", "P3c")
PARTS = {
    "one-shot RPS": PaperPart("rps", "one-shot", "table-1", _SEVEN, "matches", 20, 100),
    "larger check": PaperPart("rps", "larger check", "large-check", ("P2",), "matches", 50, 1000),
    "repeated RPS": PaperPart("rps", "repeated", "table-2", _SEVEN, "rounds", 10, 100),
    "long RPS": PaperPart("rps", "long", "tables-3-6", ("P2", "P3c", "P4"), "rounds", 100, 1000),
    "one-shot PD": PaperPart("pd", "one-shot", "table-7", ("PD1", "PD2"), "matches", 20, 100),
    "repeated PD": PaperPart("pd", "repeated", "table-7", ("PD1", "PD2"), "rounds", 10, 100),
}


def design_of_part(
    part: str, player: Model, size: str, prompts: Sequence[str | Path] | None, settings: dict[str, Any], named: bool
) -> list[Experiment]:
    """An experiment for each prompt. A `named` player is also in each condition, to stand beside others."""
    if part not in PARTS:
        raise unknown("part of the paper", part, PARTS)
    paper = PARTS[part]
    shape: dict[str, Any] = {"sample": paper.sample, paper.unit: getattr(paper, size)}
    if paper.kind == "long" and player.is_local:  # the paper's history is too long, or too slow, on a CPU
        shape["history"] = "compact"
    shape |= settings
    whole_number(paper.unit, shape[paper.unit], least=2 if paper.unit == "rounds" else 1)
    design = []
    for prompt in paper.prompts if prompts is None else prompts:
        name = getattr(prompt, "name", prompt)
        condition = f"{player}, seed {shape['seed']}, {name}, {part}" if named else f"{name}, {paper.kind}"
        design.append(Experiment(paper.game, [player] * 2, prompt, condition=condition, **shape))
    return design


def differences_from_paper(
    design: Sequence[Experiment], others: Collection[str], constrained: bool, resized: Sequence[str]
) -> list[str]:
    """`others` names the models that are not the paper's, and `resized` the counts."""
    models = [model for experiment in design for model in experiment.models.values()]
    histories = sorted({experiment.history for experiment in design if experiment.rounds > 1} - {"paper"})
    prompts = {experiment.prompt_name for experiment in design if experiment.models}
    rebuilt = [name for name, prompt in PAPER_PROMPTS.items() if name in prompts and "reconstructed" in prompt]
    notes = {
        f"Another model: {', '.join(others)}. The paper's is {MODEL}, so no result here tests its numbers.": others,
        "Constrained replies: a grammar or schema limited them. The paper's model answered freely.": constrained,
        "A local model's chat template may add a system message of its own, as SmolLM2's does.": any(
            model.is_local and not model.system for model in models
        ),
        "Other settings than the paper's temperature of 1 with no system prompt.": any(
            (model.temperature, model.top_p, model.system) != (1, 1, None) or model.extra_body for model in models
        ),
        f"Another history ({', '.join(histories)}). That changes play, so these matches cannot be compared with "
        "those played on the paper's full history.": histories,
        f"Another size: {'; '.join(resized)}.": resized,
        "Prompts that are not the paper's.": prompts - PAPER_PROMPTS.keys(),
        f"Rebuilt from the paper's description: {', '.join(rebuilt)}.": rebuilt,
        "One-shot games without the identifier.": any(e.rounds == 1 and not e.identifier for e in design),
    }
    return [note for note, applies in notes.items() if applies]


def __dir__() -> list[str]:
    """So that Tab offers the public names alone."""
    return __all__
