"""The functions that the command calls inside a kernel, before and after a notebook's cells.

To estimate, one kernel runs each notebook down to its design: `start_notebook` and `add_to_estimate` for each, and then
`describe_estimate` or `check_estimate`. To play, each notebook has a kernel: `start_notebook` and `finish_notebook`.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from IPython import get_ipython
from IPython.display import display

from llmgames.errors import StudyError
from llmgames.experiments.prompts import FILE_ENDINGS
from llmgames.moves import files
from llmgames.playing.budget import Command, name_with_size, require_budget
from llmgames.playing.estimates import ASSUMPTIONS, Estimate, announce
from llmgames.playing.runner import require_keys
from llmgames.replay.states import ExperimentState, replay
from llmgames.stats.results import METHODS_USED
from llmgames.store import find_root
from llmgames.study import export, methods
from llmgames.study.parameters import survives_json
from llmgames.study.played import PlayedExperiments, first_match, model_names
from llmgames.study.study import Study


class _Unplayed(NamedTuple):
    """What one notebook has yet to play, and the `row` of the estimate's table in which it counts."""

    row: str
    study: Study | None
    estimate: Estimate


_UNPLAYED: list[_Unplayed] = []
_COUNTED: set[object] = set()  # the experiments in those, by `_sharing_key`


def dispatch(function: str, arguments: str) -> None:
    """Call a function of this module for `Kernel.call`. Its arguments and its result travel as JSON."""
    result = globals()[function](**json.loads(arguments))
    display({"application/json": {"result": result}}, raw=True)


def start_notebook(folder: str, out: str | None = None, **terms: Any) -> None:
    """Put all play in this kernel under the command's `terms`, and clear what an earlier notebook left."""
    if Command.current:
        get_ipython().reset()
    os.chdir(folder)
    Command.current = Command(**terms, out=Path(out) if out else None)


def add_to_estimate(notebook: str, row: str, error: str | None) -> None:
    """Add what a notebook has yet to play to a `row` of the estimate. It has run to its design, or to an `error`."""
    design = get_ipython().user_ns.get("design")
    studies = _studies()
    study = studies[-1] if studies else None
    states = [state for state in _played_states() if not state.finished]
    if states:  # then any error is only that this kernel is offline
        _say(f"{notebook} plays above its `design` cell. The estimate has that play, and not what follows it.")
    elif error:
        raise StudyError(error)
    elif design is None:
        _say(f"{notebook} has no `design`, so its play is not in the estimate.")
    elif design:
        states = replay(design, study.root if study else None)
    uncounted = [state for state in states if _sharing_key(state) not in _COUNTED]
    _COUNTED.update(map(_sharing_key, states))
    _UNPLAYED.append(_Unplayed(row, study, Estimate.of(uncounted)))


def describe_estimate(sweep_jobs: int | None) -> str:
    """Say what is still to play, as a table and then in words."""
    total = Estimate.joined(part.estimate for part in _UNPLAYED)
    if not total.requests:
        return "Nothing to play: the store holds every reply that the designs need."
    by_row = {row: Estimate.joined(part.estimate for part in _UNPLAYED if part.row == row) for row, _, _ in _UNPLAYED}
    table = pd.DataFrame(columns=["Requests", "Tokens", "Dollars"])
    for row, estimate in (by_row | {"Total": total}).items():
        dollars = f"{estimate.dollars:,.4f}" if estimate.priced else "unknown"
        table.loc[row] = f"{estimate.requests:,}", f"{estimate.tokens:,}", dollars
    return "\n".join([table.to_string(), total.in_words(*_root_concurrency_and_budget(sweep_jobs)), ASSUMPTIONS])


def check_estimate(sweep_jobs: int | None) -> dict[str, Any]:
    """Refuse play that lacks a key or needs a budget, and otherwise say what it will take.

    Returns the `unfinished` experiments, and the `requests` and `tokens` that have neither a price nor a budget.
    """
    online = [part for part in _UNPLAYED if not (part.study and part.study.offline)]
    total = Estimate.joined(part.estimate for part in online)
    unbudgeted = Estimate.joined(part.estimate for part in online if not part.study or part.study.budget is None)
    if not sweep_jobs:  # a sweep's workers have their own keys
        require_keys(total.states)
    require_budget(unbudgeted.dollars, budget=None)
    announce(total, *_root_concurrency_and_budget(sweep_jobs))
    unpriced = unbudgeted.unpriced()
    unfinished = [name_with_size(state) for state in total.states if not state.finished]
    return {"unfinished": unfinished, "requests": unpriced.requests, "tokens": unpriced.tokens}


def finish_notebook(notebook: str, out: str) -> dict[str, Any]:
    """Save the replies and the files that a notebook used in `out`, and describe its play for the pages.

    The result also has the `parameters_read`, and the `copies`: the values of the parameters that name saved files.
    """
    played = PlayedExperiments(_played_states())
    export.save_replies(Path(out), played.states)
    parameters_read: dict[str, Any] = {}
    copies = {}
    for study in _studies():
        parameters_read |= {name: value for name, value in study.values_read.items() if survives_json(value)}
        for name, source in study.files.items():
            copies[name] = _copy_input(source, Path(out), f"inputs/{notebook}/{name}")
    return {
        "parameters_read": parameters_read,
        "copies": copies,
        "models": model_names(played.models),
        "methods": methods.paragraphs(played, METHODS_USED),
        "conditions": export.as_text(methods.conditions(played)),
        "transcripts": [first_match(state) for state in played.states if state.experiment.models],
        "versions": methods.versions(),
    }


def _played_states() -> list[ExperimentState]:
    assert Command.current
    return Command.current.played


def _studies() -> list[Study]:
    """Find the notebook's studies, with the one called `study` last."""
    variables = get_ipython().user_ns
    studies = [value for value in variables.values() if isinstance(value, Study)]
    return sorted(studies, key=lambda study: study is variables.get("study"))


def _say(text: str) -> None:
    print(text, file=sys.stderr)  # which the command passes on


def _sharing_key(state: ExperimentState) -> object:
    """Return a value that is equal for experiments of two notebooks that are sure to share their replies.

    An experiment's key holds only the name of a user's function, whose namesake elsewhere may ask other things.
    """
    has_function = any(map(callable, [state.experiment.game, *state.experiment.players]))
    return state if has_function else name_with_size(state)


def _root_concurrency_and_budget(sweep_jobs: int | None) -> tuple[Path, int, float | None]:
    """Take these from the first study. A sweep runs several jobs at once, and has no budget for the whole."""
    study = next((part.study for part in _UNPLAYED if part.study), None)
    concurrency = study.concurrency if study else 32
    budget = study.budget if study and not sweep_jobs else None
    return find_root(None), concurrency * (sweep_jobs or 1), budget


def _copy_input(source: Any, out: Path, folder: str) -> Any:
    """Copy a file, or those in a list of prompts, into the report. Returns the parameter that names the copies."""
    if isinstance(source, list):
        return [_copy_input(item, out, folder) for item in source]
    if isinstance(source, str):  # the name of one of the paper's prompts
        return source
    target = out / folder / source.name
    target.parent.mkdir(parents=True, exist_ok=True)
    if files.was_read(source):
        files.write_extract(source, target)
    else:
        shutil.copyfile(source, target)
        if not source.name.endswith(FILE_ENDINGS):
            _say(f"The report holds the whole of {source.name}, which lg.read_moves did not read.")
    return f"{folder}/{source.name}"
