"""What the command has its kernels do before and after a notebook's cells. Arguments and results travel as JSON."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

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
from llmgames.study.played import PlayedExperiments, first_match, names_of
from llmgames.study.study import Study

_COUNTED: list[tuple[str, Study | None, Estimate]] = []  # what each notebook so far has yet to play
_SEEN: set[object] = set()  # the experiments that those hold


def answer(function: str, arguments: str) -> None:
    """Call a function of this module, and send its result to the command."""
    result = globals()[function](**json.loads(arguments))
    display({"application/json": {"result": result}}, raw=True)


def begin(folder: str, terms: dict[str, Any], out: str | None) -> None:
    """Put all play in this kernel under the command's terms, and clear what an earlier notebook left."""
    if Command.current:
        get_ipython().reset()
    os.chdir(folder)
    Command.current = Command(**terms, out=Path(out) if out else None)


def _played() -> list[ExperimentState]:
    assert Command.current
    return Command.current.played


def _studies() -> list[Study]:
    """The notebook's studies, with the one called `study` last."""
    variables = get_ipython().user_ns
    studies = [value for value in variables.values() if isinstance(value, Study)]
    return sorted(studies, key=lambda study: study is variables.get("study"))


def count(notebook: str, name: str, error: str | None) -> None:
    """Add what a notebook has yet to play to the estimate, under `name`. It ran to its design, or to an `error`."""
    design = get_ipython().user_ns.get("design")
    study = next(reversed(_studies()), None)
    if states := [state for state in _played() if not state.finished]:
        _say(f"{notebook} plays above its `design` cell. The estimate has that play, and not what follows it.")
    elif error:
        raise StudyError(error)
    elif design is None:
        _say(f"{notebook} has no `design`, so its play is not in the estimate.")
    elif design:
        states = replay(design, study.root if study else None)
    fresh = [state for state in states if _shared_as(state) not in _SEEN]
    _SEEN.update(map(_shared_as, states))
    _COUNTED.append((name, study, Estimate.of(fresh)))


def _say(text: str) -> None:
    print(text, file=sys.stderr)  # which the command passes on


def _shared_as(state: ExperimentState) -> object:
    """A key holds only the name of a user's function, and its namesake in another notebook may ask other things."""
    one = state.experiment
    return state if any(map(callable, [one.game, *one.players])) else name_with_size(state)


def _terms(jobs: int | None) -> tuple[Path, int, float | None]:
    """The root, concurrency and budget. A sweep runs so many `jobs` at once, and has no budget for the whole."""
    study = next((study for _, study, _ in _COUNTED if study), None)
    concurrency, budget = (study.concurrency, study.budget) if study else (32, None)
    return find_root(None), concurrency * (jobs or 1), None if jobs else budget


def estimate(jobs: int | None) -> str:
    """What is still to play: a row for each name, and then the whole in words."""
    whole = Estimate.joined(rest for _, _, rest in _COUNTED)
    if not whole.requests:
        return "Nothing to play: the store holds every reply that the designs need."
    names = dict.fromkeys(name for name, _, _ in _COUNTED)
    rests = {name: Estimate.joined(rest for other, _, rest in _COUNTED if other == name) for name in names}
    rows = {
        name: (f"{rest.requests:,}", f"{rest.tokens:,}", f"{rest.dollars:,.4f}" if rest.priced else "unknown")
        for name, rest in (rests | {"Total": whole}).items()
    }
    table = pd.DataFrame(rows, ["Requests", "Tokens", "Dollars"]).T.to_string()
    return "\n".join([table, whole.in_words(*_terms(jobs)), ASSUMPTIONS])


def propose(jobs: int | None) -> dict[str, Any]:
    """Say what play will take, or refuse it. Returns what is `unfinished`, and the play that needs a yes."""
    paying = [(study, rest) for _, study, rest in _COUNTED if not (study and study.offline)]
    whole = Estimate.joined(rest for _, rest in paying)
    unbudgeted = Estimate.joined(rest for study, rest in paying if not study or study.budget is None)
    if not jobs:  # a sweep's workers have their own keys
        require_keys(whole.states)
    require_budget(unbudgeted.dollars, None)
    announce(whole, *_terms(jobs))
    unpriced = unbudgeted.unpriced()
    unfinished = [name_with_size(state) for state in whole.states if not state.finished]
    return {"unfinished": unfinished, "requests": unpriced.requests, "tokens": unpriced.tokens}


def finish(name: str, out: str) -> dict[str, Any]:
    """Save the replies and the files that the notebook used, and describe its play for the pages."""
    studies, played = _studies(), PlayedExperiments(_played())
    export.save_replies(Path(out), played.states)
    read = {key: value for study in studies for key, value in study.values_read.items() if survives_json(value)}
    copies = {
        key: _copied(files, Path(out), f"inputs/{name}/{key}")
        for study in studies
        for key, files in study.files.items()
    }
    return {
        "read": read,
        "copies": copies,
        "models": names_of(played.models),
        "methods": methods.paragraphs(played, METHODS_USED),
        "conditions": export.as_text(methods.conditions(played)),
        "transcripts": [first_match(state) for state in played.states if state.experiment.models],
        "versions": methods.versions(),
    }


def _copied(source: Any, out: Path, folder: str) -> Any:
    """Copy a file, or those in a list of prompts, into the report. Returns the parameter that names the copies."""
    if isinstance(source, list):
        return [_copied(item, out, folder) for item in source]
    if isinstance(source, str):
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
