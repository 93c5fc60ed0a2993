"""How a notebook shows things. nbval compares the plain text, and a report's page reads the mark."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from itertools import chain
from pathlib import Path
from textwrap import shorten
from typing import Any

import pandas as pd

from llmgames.experiments.experiment import Experiment
from llmgames.origin import models_in, models_of_figure
from llmgames.paper.tables import Table
from llmgames.phrases.tables import formatted
from llmgames.reports.export import TEMPLATES, Mark, caption_of, table_html, table_text
from llmgames.reports.findings import Finding
from llmgames.storage.replay import ExperimentState
from llmgames.storage.transcripts import transcript_of


def show(html: str, plain: str, mark: Mark | None = None) -> None:
    from IPython.display import display

    display(_bundle(html, plain), raw=True, metadata={"llmgames": mark} if mark else {})


def _bundle(html: str, plain: str) -> dict[str, str]:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    return {"text/html": html.replace("$", "<span>$</span>"), "text/plain": plain}


def paragraph(text: str, role: str | None = None) -> None:
    show(f"<p>{escape(text)}</p>", text, {"text": text, "role": role})


def settings(chosen: Mapping[str, str]) -> None:
    text = f"Settings in force: {'; '.join(f'{name} = {value}' for name, value in chosen.items())}."
    show(f"<p><small>{escape(text)}</small></p>", text, {"text": text, "role": "settings"})


def finding(found: Finding) -> None:
    mark = found._asdict() | {"role": "finding", "text": " ".join(filter(None, found)) + "."}
    show(TEMPLATES.get_template("finding.html").render(mark=mark), mark["text"], mark)


def differences(notes: Sequence[str]) -> None:
    items, text = "".join(f"<li>{escape(note)}</li>" for note in notes), "\n".join(notes)
    show(f"<p>How this run differs from the paper's:</p><ul>{items}</ul>", text, {"text": text, "role": "differences"})


def table(mark: Mark) -> None:
    if mark["replaces"] and "rules" not in mark:
        _saved(mark)
    else:
        show(table_html(mark), table_text(mark), mark)


def _saved(mark: Mark) -> None:
    """For a table or figure that a cell above has shown already."""
    text = f"{caption_of(mark)} Saved as {' and '.join(mark['files'])}."
    show(f"<p><small>{escape(text)}</small></p>", text, mark)


def picture(folder: Path, mark: Mark) -> None:
    from IPython.display import display

    if mark["replaces"]:
        return _saved(mark)
    png = (folder / mark["files"][0]).read_bytes()
    width = int.from_bytes(png[16:20]) // 2  # it is drawn for print
    bundle = {"image/png": base64.b64encode(png).decode(), "text/plain": mark["alt"]}
    return display(bundle, raw=True, metadata={"image/png": {"alt": mark["alt"], "width": width}, "llmgames": mark})


def experiments(design: Sequence[Experiment]) -> None:
    """A row for each set of experiments that have the same players, game and size."""
    alike: dict[tuple[str, str, int, int], list[Experiment]] = {}
    for one in design:
        alike.setdefault((" v ".join(one.player_names), one.game_name, one.matches, one.rounds), []).append(one)
    rows = pd.DataFrame(
        [(*shape, _named(group)) for shape, group in alike.items()],
        columns=["Players", "Game", "Matches each", "Rounds", "Experiments"],
    )
    show(rows.to_html(index=False, border=0), rows.to_csv(sep="|", index=False))


def _named(group: Sequence[Experiment]) -> str:
    """Titles that `cross` made of factors are told by their levels, which is far shorter. The author's own stay."""
    crossed, names = [], []
    for one in group:
        if not one.factors:
            names.append(one.prompt_name or one.title)
        elif one.condition is None or one.condition.partition("=")[0] in one.factors:
            crossed.append(one.factors)
        else:
            names.append(one.title)
    for factor in dict.fromkeys(chain(*crossed)):
        levels = dict.fromkeys(str(cell[factor]) for cell in crossed if factor in cell)
        names.append(f"{factor}={', '.join(levels)}")
    count = f"{len(group):,} in all"
    text = "; ".join(names) + (f" ({count})" if len(crossed) > 1 else "")
    return shorten(text, 300, placeholder=f" … {count}")


def transcript(state: ExperimentState, round_number: int) -> None:
    """A round of the first match, with the messages that are new in it, and how it ended."""
    number = min(round_number, len(state.matches[0].rounds))
    said, result = transcript_of(state, 1, range(number, number + 1)), f"Round {number}: {result_of(state, number)}."
    plain = [f"Seat {row.seat}, {row.role}:\n{row.text}\n" for row in said.itertuples()]
    show(f"{said._repr_html_() if len(said) else ''}<p>{escape(result)}</p>", "\n".join([*plain, result]))


def result_of(state: ExperimentState, round_number: int) -> str:
    """How a round of the first match ended."""
    lines, void = state.matches[0].rounds[round_number - 1]
    if state.experiment.matrix:
        result = " v ".join(str(line.values["move"]) for line in lines)
    else:
        each = (", ".join(f"{name} {value}" for name, value in line.values.items()) for line in lines)
        result = " v ".join(shorten(text, 80, placeholder="…") or "nothing" for text in each)
    if lines[0].payoff is not None:
        result += f" pays {' to '.join(f'{line.payoff:g}' for line in lines)}"
    return "void" if void else result


def install(shell: Any) -> None:
    """Make a cell that ends in one of our tables, or in a figure, show it well, once, and under its own model."""
    pd.set_option("display.html.use_mathjax", False)
    formatter = shell.display_formatter.mimebundle_formatter
    formatter.for_type(pd.DataFrame, _statistics)
    formatter.for_type(Table, _beside_the_paper)
    formatter.for_type_by_name("matplotlib.figure", "Figure", _figure)


def _statistics(table: pd.DataFrame) -> dict[str, str] | None:
    """The rows and the names of the columns stay the table's own, so that what is seen can be typed."""
    text = formatted(table)
    return None if text is None else _credited(text._repr_html_(), text.to_string(max_rows=60), table)


def _beside_the_paper(table: Table) -> dict[str, str]:
    return _credited(table._repr_html_(), table.shown.to_string(index=False, na_rep="n/a"), table.data)


def _credited(html: str, plain: str, table: pd.DataFrame) -> dict[str, str]:
    credit = _credit(models_in(table))
    return _bundle(html + f"<p><small>{escape(credit)}</small></p>" * bool(credit), f"{plain}\n{credit}".rstrip())


def _figure(figure: Any) -> dict[str, str]:
    from matplotlib import pyplot

    pyplot.close(figure)  # or the end of the cell would draw it again
    return {"text/plain": f"{figure.get_suptitle() or repr(figure)} {_credit(models_of_figure(figure))}".rstrip()}


def _credit(models: dict[str, str]) -> str:
    names = list(dict.fromkeys(models.values()))
    return f"Model: {names[0]}." if len(names) == 1 and names[0] else ""
