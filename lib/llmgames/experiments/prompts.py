"""A prompt as a user gives it and as an experiment's identity keeps it, and the sandbox that renders its templates."""

import json
import re
import tomllib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache, wraps
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from llmgames.asks.identity import digest
from llmgames.errors import StudyError, read_text, unknown
from llmgames.games import Game

PAPER_PROMPTS = tomllib.loads(files(__package__).joinpath("prompts.toml").read_text(encoding="utf-8"))
FILE_ENDINGS = (".txt", ".md", ".j2")
_ONE_NAME = re.compile(r"\S*|(PD?|prompt) ?\d.{0,10}", re.IGNORECASE)  # "P5", "prompts/mine", "prompt 1"
_WORD_IN_A_LIST_OF_NAMES = re.compile(r"PD?\d\S*|and", re.IGNORECASE)  # each word of "P1, P2 and P3a"

# A prompt as an experiment's identity keeps it: plain text, or the settings of a Prompt that are not their defaults.
PromptContent = str | dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    """A Jinja template for the prompt of a matrix game. Nothing is added to it.

    These variables are from the seat's own side, in the experiment's labels:

    - `seat`, `round`, `rounds` and `moves`. A match that was told its `rounds` cannot be extended.
    - `payoffs[own][other]`, a pair: what this seat earns, and what the other does.
    - `history`, the past rounds that were not void, as far as `history=` allows; and `last`, the latest or None. Each
      has `round`, `own`, `other`, `own_payoff` and `other_payoff`. Among three players, the other's are lists.
    - `number`, ten random digits, which also become a column of the moves table.

    Parameters
    ----------
    text : str or Path
        The template, or its file.
    values : dict
        Variables of your own: text, numbers, lists and dicts.
    then : list of str or Path
        Further templates in each round. Only the last reply is the move. An earlier one is free text, and is drawn
        again only if it is empty.
    turn : str or Path, optional
        Makes a match one conversation, in which this template opens each round after the first. `history=` never
        shortens it. It holds the model's bare moves, or with `pattern` or `stated` its whole replies.
    pattern : str, optional
        A regular expression with one group. Its last match is the move, and nothing else is read. A `local:` model
        then writes freely, and a reply that was cut off is no move.
    stated : bool
        The last reply is JSON with a weight for each move, and the package draws the move from those.

    Notes
    -----
    Templates arrive in colleagues' reports, so they run in Jinja's sandbox, which does not limit their time. `random`
    and `lipsum` are removed, because a prompt must come out the same on replay. Making an experiment rehearses its
    first rounds, so a mistake in a rare branch fails only when it is reached.

    Examples
    --------
    >>> prompt = lg.Prompt("You are {{ who }}. Say {{ moves | join(' or ') }}.", values={"who": "a trader"})
    >>> lg.preview(lg.Experiment("pd", [model, "grim"], prompt))["text"][0]
    'You are a trader. Say C or D.'
    """

    text: str | Path
    _: KW_ONLY
    values: Mapping[str, Any] = field(default_factory=dict)
    then: Sequence[str | Path] = ()
    turn: str | Path | None = None
    pattern: str | None = None
    stated: bool = False

    def __hash__(self) -> int:
        return hash(self.text)


def resolve(prompt: object, game: Game, relabelled: bool) -> tuple[str, PromptContent]:
    """Give the name and content of a prompt that came as one of the paper's names, a file, text or a Prompt."""
    if path := _as_path(prompt):
        is_template = path.suffix == ".j2"
        return path.name, _settings_of(Prompt(path)) if is_template else read_text(path)
    if isinstance(prompt, Prompt):
        settings = _settings_of(prompt)
        path = _as_path(prompt.text)
        name = path.name if path and len(settings) == 1 else name_of(settings)  # a file names it only if that is all
        return name, settings
    if not isinstance(prompt, str):
        raise unknown("prompt", prompt, PAPER_PROMPTS)
    if prompt in PAPER_PROMPTS:
        paper = PAPER_PROMPTS[prompt]
        if paper["game"] != game.name or relabelled:
            raise StudyError(
                f"{prompt} states the moves and payoffs of {paper['game']}, which this experiment "
                "does not use. Choose a prompt of its game, or give your own as text."
            )
        return prompt, paper["text"]
    # A slip must not be paid for as a prompt's text. A sentence in a script that has no spaces is no slip.
    is_one_name = _ONE_NAME.fullmatch(prompt.strip()) and prompt.isascii()
    is_several_names = all(map(_WORD_IN_A_LIST_OF_NAMES.fullmatch, re.findall(r"[\w-]+", prompt)))
    if is_one_name or is_several_names:
        raise StudyError(f"{unknown('prompt', prompt, PAPER_PROMPTS)} Or give a sentence, or a .txt file.")
    return name_of(prompt), prompt


def name_of(content: object) -> str:
    """Give the paper's name for a prompt, or else make one from its content."""
    for name, prompt in PAPER_PROMPTS.items():
        if prompt["text"] == content:
            return name
    return f"own-{digest(content)[:6]}"


def rounds_shown(history: str) -> int | None:
    """Say how many past rounds a form of history shows, or None for all."""
    if history in ("paper", "compact"):
        return None
    if history == "none":
        return 0
    if isinstance(history, str) and re.fullmatch(r"last-[1-9][0-9]*", history):
        return int(history.removeprefix("last-"))
    raise unknown("history", history, ["paper", "compact", "none", "last-5"])


def sources_of(prompt: Prompt) -> list[str]:
    """List the templates of a prompt whose files have been read."""
    return [str(source) for source in (prompt.text, *prompt.then, prompt.turn) if source]


def variables_of(prompt: Prompt) -> set[str]:
    """Find the variables that a prompt's templates use."""
    return {name for source in sources_of(prompt) for name in _variables(source)}


def render(source: str, values: Mapping[str, Any]) -> str:
    """Fill a template in. Any failure is an error that gives its line."""
    try:
        text = _compiled(source).render(values)
    except Exception as error:  # a template's expressions can raise whatever Python's can
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == "<template>"), None)
        cause = str(error)
        if cause.startswith("'None' has no"):
            cause += ". There is no last round yet, so put that inside {% if last %}"
        raise _template_error(source, line or 1, f"in round {values['round']}, {cause}") from None
    if not text.strip():
        raise _template_error(source, 1, f"in round {values['round']} it gives no text")
    return text


# Checking what the user gave


def _as_path(given: object) -> Path | None:
    """Give the path of a prompt that is a file, or else None."""
    named = isinstance(given, str) and given.endswith(FILE_ENDINGS) and "\n" not in given
    return Path(str(given)) if named or isinstance(given, Path) else None


def _settings_of(prompt: Prompt) -> dict[str, Any]:
    """Check a Prompt, read its files, and give the settings that are not their defaults."""
    steps: Any = () if prompt.then is None else prompt.then
    if not isinstance(steps, list | tuple):
        steps = [steps]
    if not isinstance(prompt.stated, bool):
        raise StudyError(f"stated must be True or False, not {prompt.stated!r}.")
    settings = {
        "text": _template_text(prompt.text),
        "values": _values_as_json(prompt.values) if prompt.values else None,
        "then": [_template_text(step) for step in steps],
        "turn": None if prompt.turn is None else _template_text(prompt.turn),
        "pattern": None if prompt.pattern is None else _checked_pattern(prompt.pattern),
        "stated": prompt.stated,
    }
    return {name: value for name, value in settings.items() if value}


def _template_text(given: object) -> str:
    if path := _as_path(given):
        return read_text(path)
    if not isinstance(given, str) or not given.strip():
        raise StudyError(f"A template is text or the Path of a file, not {given!r}.")
    if given in PAPER_PROMPTS:
        raise StudyError(f"As a template, {given!r} would be sent as just that word. Give the name without lg.Prompt.")
    return given


def _values_as_json(values: Any) -> str:
    """Write a Prompt's `values` as JSON text, since a key ignores the order inside a dict and a template does not."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [plain(item) for item in value]
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays
            return value.tolist()
        if not isinstance(value, str | int | float | None):
            raise StudyError(f"values may hold text, numbers, lists, and dicts whose keys are text, not {value!r}.")
        return value

    if not isinstance(values, Mapping):
        raise StudyError(f"values must be a dict, such as {{'persona': 'a trader'}}, not {values!r}.")
    return json.dumps(dict(sorted(plain(values).items())))


def _checked_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups if isinstance(pattern, str) else None
    except re.error as error:
        raise StudyError(f"pattern is not a regular expression: {error}. Mend {pattern!r}.") from None
    if groups != 1:
        raise StudyError(f"pattern must be text with one group around the move, as 'Move: (.)' has, not {pattern!r}.")
    return pattern


# The sandbox


class _Undefined(jinja2.StrictUndefined):
    """An unknown variable, which fails inside a printed list too, as after a misspelt `map(attribute=...)`."""

    __repr__ = jinja2.StrictUndefined._fail_with_undefined_error


def _returning_a_list(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a filter such as `map` give a list, since an iterator would be printed as its address in memory."""

    @wraps(function)
    def listed(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        return list(result) if isinstance(result, Iterator) else result

    return listed


def _printable(value: Any) -> Any:
    """Refuse to print a function, whose text would be its address in memory."""
    if not isinstance(value, jinja2.Undefined) and callable(value):
        raise TypeError("it prints a function. Add () after it")
    return value


# Templates reach no file and no Python, and give the same text every time.
_JINJA = ImmutableSandboxedEnvironment(
    undefined=_Undefined, keep_trailing_newline=True, optimized=False, finalize=_printable
)
_JINJA.filters = {name: _returning_a_list(function) for name, function in _JINJA.filters.items()}
del _JINJA.filters["random"], _JINJA.globals["lipsum"]  # a stored prompt must be written again exactly
_compiled = lru_cache(maxsize=1024)(_JINJA.from_string)


@lru_cache(maxsize=1024)
def _variables(source: str) -> set[str]:
    try:
        return meta.find_undeclared_variables(_JINJA.parse(source))
    except jinja2.TemplateSyntaxError as error:
        raise _template_error(source, error.lineno, str(error.message)) from None


def _template_error(source: str, line: int, cause: str) -> StudyError:
    text = "".join(source.split("\n")[line - 1 : line]).strip()
    return StudyError(f"Mend line {line} of the template, {text[:80]!r}: {cause.rstrip('.')}.")
