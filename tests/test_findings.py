"""The figures that the manual quotes, against the notebooks' outputs, which nbval checks against the recordings."""

import json
import re

import pandas as pd
import pytest

from command import CHECKOUT

README = " ".join((CHECKOUT / "README.md").read_text("utf-8").split())
MODELS = ("granite-3.3-2b-instruct", "SmolLM2-1.7B-Instruct", "SmolLM2-360M-Instruct", "gpt-4o-mini (published)")


def outputs(number):
    (path,) = CHECKOUT.glob(f"notebooks/{number}_*.ipynb")
    return [output for cell in json.loads(path.read_bytes())["cells"] for output in cell.get("outputs", [])]


def shown(number):
    return "\n".join("".join(output.get("data", {}).get("text/plain", "")) for output in outputs(number))


def table(number, name):
    """An exported table, as the report shows it."""
    marks = (output.get("metadata", {}).get("llmgames", {}) for output in outputs(number))
    mark = next(mark for mark in marks if f"{name}.csv" in mark.get("files", []))
    return pd.DataFrame(mark["rows"], columns=mark["head"])


def readmes_rows():
    """The cells of the findings' table after its headings."""
    lines = re.search(r"## Findings.*?-\|\n(.*?)\n\n", (CHECKOUT / "README.md").read_text("utf-8"), re.S)[1]
    return [[cell.strip() or "n/a" for cell in line.split("|")[2:-1]] for line in lines.splitlines()]


def test_the_readmes_table_is_the_comparisons():
    ties, cooperation = (
        table("09", name).set_index(["Part", "Player"]) for name in ("models_ties", "models_cooperation")
    )
    legal = table("09", "models_legal").set_index("Part").stack()
    parts = {
        "one-shot RPS": [ties["Observed"], ties["Expected"], legal],
        "repeated RPS": [ties["Observed"], ties["Expected"], legal],
        "one-shot PD": [cooperation["PD1"], cooperation["PD2"], legal],
    }
    rows = [[cells.get((part, model), "n/a") for model in MODELS] for part in parts for cells in parts[part]]
    found = {
        name: counts for name, *counts in re.findall(r"In (\S+)'s .*? all (7) .*? Rock for (\d) of 7", shown("09"))
    }
    counts = [[f"{found[model][row]} of 7" for model in MODELS[:-1]] + ["7 of 7"] for row in (0, 1)]
    assert readmes_rows() == counts + rows
    headings = ["not uniform", "favourite", "One-shot ties", "would tie", "*Legal*", "Ties in 100 rounds", "would tie"]
    headings += ["*Legal*", "One-shot cooperation, with prompt PD1", "Nash equilibrium", "*Legal*"]
    for heading, row in zip(headings, readmes_rows(), strict=True):
        assert " ".join(" | ".join([heading, *row]).replace("n/a", "").split()) in README


def test_the_readmes_account_of_the_paper_on_granite():
    granite = MODELS[0]
    verdicts = table("09", "models_verdicts")[granite]
    tally = [(verdicts == verdict).sum() for verdict in ("holds", "does not hold", "cannot tell")]
    assert "Of its {} claims, {} hold, {} do not and {} cannot be told".format(len(verdicts), *tally) in README
    legal = table("09", "models_legal").set_index("Part")[granite]
    dilemma = table("09", "models_cooperation").set_index(["Part", "Player"]).loc["repeated PD", granite]
    assert f"{dilemma['PD1']} with PD1 and {dilemma['PD2']} with PD2 (legal: {legal['repeated PD']};" in README
    gains = table("09", "models_exploitability").query("Prompt == 'P3c'").set_index("Part")[granite]
    assert f"predictor {gains['repeated RPS']} wins" in README
    assert f"gives {gains['long RPS']} (legal: {legal['repeated RPS']} and {legal['long RPS']} over" in README


@pytest.mark.parametrize(
    ("number", "found", "quoted"),
    [
        ("11", r"instruct cooperated (\d+% \S+) for no hint and (\d+% \S+)", "cooperates {} of the time, and {} when"),
        ("11", r"Instruct cooperated (\d+% \S+) for no hint and (\d+% \S+)", "model cooperates {} and {}, and there"),
        ("11", r"Instruct cooperated .*? its play was (\d+% \S+)", "five more wordings, at {}"),
        ("11", r"up to (\d+) points", "allow one of up to {} points"),
        ("11", r"read in (\d+) of its (\d+) .* in (\d+) after", "read in {} of {} first replies, and in {} after"),
        ("11", r"instruct coop.*? first in them changed that by (.*?\))", "Granite's changes by {} points"),
        ("11", r"Instruct coop.*? first in them changed that by (.*?\))", "the 360M model's by {}"),
        ("11", r"instruct coop.*? (\d+% \S+) for PD1 and (\d+% \S+)", "Granite cooperates {} with PD1 and {} with"),
        ("11", r"Instruct coop.*? (\d+% \S+) for PD1 and (\d+% \S+)", "and the 360M model {} and {}"),
        ("11", r"instruct\W+payoffs\W+(\d+% \S+?\))", "the payoffs, with {} right"),
        ("11", r"instruct\W+paper history\W+(\d+% \S+?\))", "where {} misses"),
        ("12", r"A median of (\d+%)", "(legal: {}; [notebook 12]"),
        ("08", r"Play was (\d+% \S+) for the move listed first", "first takes {} of play"),
        ("04", r"games, and (\d+% \S+) for PD1 and (\d+% \S+)", "a little, from {} to {}"),
        ("08", r"(\S+ \S+) for a cost of 0,.* and (\S+ \S+) for a cost of 5", "{} when a loss costs 0, and {} when"),
        ("06", r"return a round was (\S+ \(.*?\)) against beat-frequent", "come to {} a round"),
        ("07", r"without +with .*\n0 +R +(\d+%) +(\d+%)", "Rock from {} to {}"),
        ("13", r"none (\d+%)\. A perfect", "is {} from the target"),
        ("13", r"randomiser would show (\d+%) in", "a perfect randomiser would show {}."),
        ("13", r"was: stated (\d+%),", "draws, that is {},"),
        ("13", r"was: stated \S+ \w+ (\d+%),.* (\d+%), none", "reasoning leave {} to {}"),
        ("14", r"(\d+% \S+) for new words", "to {} on Rock-Paper-Scissors in unseen words"),
        ("14", r"(\d+% \S+) for a die and (\d+% \S+) for a bent", "stays at {} and a bent coin at {}"),
    ],
)
def test_the_readmes_further_findings(number, found, quoted):
    assert quoted.format(*re.search(found, shown(number)).groups()) in README


@pytest.mark.parametrize(
    ("number", "name", "row", "quoted"),
    [
        ("11", "legal11", "dilemma", "the equilibrium (legal: {1})"),
        ("11", "legal11", "dilemma", "listed last (legal: {2};"),
        ("11", "legal11", "the paper's dilemmas", "(legal: {1} and {2}; [notebook 11]"),
        ("11", "legal11", "payoffs questions", "defection pay (legal: {1})"),
        ("11", "legal11", "best reply questions", "the best reply (legal: {1})"),
        ("11", "legal11", "paper history questions", "misses the rule (legal: {1})"),
        ("11", "legal11", "the paper's P1, one-shot", "P3a (legal: {1}, "),
        ("11", "legal11", "the paper's P2, one-shot", "%, {1} and <1%)"),
        ("11", "legal11", "the paper's P3a, one-shot", "% and {1}). Left free"),
        ("11", "legal11", "orders and costs", "in them (legal: {2};"),
        ("12", "people_gaps", "adaptive", "from people's by {3}"),
        ("12", "people_gaps", "fixed rule", "they differ by {3}"),
        ("14", "taught_distance", "new words", "goes from {2} to {3}"),
        ("15", "stalemate_ties", "paper", "ties {1} of the rounds after the 100th"),
        ("15", "stalemate_ties", "paper", "would tie {2}. That"),
        ("15", "stalemate_ties", "compact", "late ties are {1}"),
        ("15", "stalemate_change", "paper", "is {4} points on the early rounds"),
        ("15", "stalemate_change", "compact", "a change of {4} points"),
        ("15", "legal15", "P4, long, form=paper", "(legal: {1} and 98%; [notebook 15]"),
        ("15", "legal15", "P4, long, form=compact", "and {1}; [notebook 15]"),
        ("04", "legal4", "PD1, repeated", "(legal: {1}; notebook 04)"),
    ],
)
def test_the_readmes_cells_of_further_tables(number, name, row, quoted):
    (cells,) = (cells for cells in table(number, name).to_numpy() if cells[0] == row)
    assert quoted.format(*cells) in README


@pytest.mark.parametrize("number", ["06", "07", "08", "13"])
def test_the_readmes_probability_on_legal_moves_in_a_whole_notebook(number):
    run = table(number, f"run{int(number)}").set_index("Model")
    median = float(re.match(r"median (\S+)%", run.loc["Probability on legal moves"].iloc[0])[1])
    quoted = re.search(rf"legal: (\d+)%; (\[notebook )?{number}", README)[1]
    assert abs(int(quoted) - median) <= 0.5


def test_the_list_of_recordings_is_complete_and_the_data_is_small():
    replies = pd.read_parquet(CHECKOUT / "data/reference", columns=["served_model"]).value_counts()
    page = (CHECKOUT / "data/README.md").read_text("utf-8")
    listed = re.findall(r"\| (\S+) \| `(\w+)` \| .* \| ([\d,]+) \|", page)
    assert {(f"local:{name}@{revision}",): int(n.replace(",", "")) for name, revision, n in listed} == replies.to_dict()
    assert sum(path.stat().st_size for path in CHECKOUT.glob("data/reference/*")) < 20e6
