"""An experiment, which is who plays what for how long, and a design, which is a list of them. Neither plays."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

from llmgames.asks.identity import Player, digest, name_of, player_identity
from llmgames.errors import StudyError, whole_number
from llmgames.experiments import bots, prompts
from llmgames.experiments.procedures import FunctionProcedure, MatrixProcedure, Procedure
from llmgames.experiments.prompter import SeatPrompt
from llmgames.experiments.prompts import Prompt
from llmgames.games import Game
from llmgames.models import functions
from llmgames.models.model import Model
from llmgames.moves import table

AnyPrompt = str | Path | Prompt | None
# An experiment is replayed in memory.
MOST_MATCHES = 250_000
MOST_ROWS = 2_000_000
MOST_CELLS = 100_000  # of a crossed design
_LONGEST_WORD = 28  # characters in each part of a file's name
# Names that the moves table, or lg.policy's, has for columns of its own. No factor may have one.
_OWN_COLUMNS = {
    *table.COLUMNS,
    *table.PROVENANCE_COLUMNS,
    *table.GAME_COLUMNS,
    *table.DESIGN_COLUMNS,
    "quoted_move",
    "legal_answers",
    "number",
    "legal",
}
# The names that no ask or note may have.
RESERVED_NAMES = frozenset({*_OWN_COLUMNS, "prompt", "sample", "seed"} - {"move", "number", "legal"})


@dataclass(frozen=True)
class Experiment:
    """Who plays what, and for how long. Making one checks it, and sends nothing.

    Parameters
    ----------
    game : callable, str or Game
        A generator function of a match that plays one round; or the matrix game "rps", "pd" or an lg.Game.
    players : list
        For each seat an lg.Model, a bot's name, or a function. That takes the ask (in a matrix game, the history)
        and a random generator.
    prompt : str, Path, Prompt or list, optional
        For a matrix game: one of the paper's names, text, a file or a template; or a list with one for each seat.
    rounds : int
        The most rounds in a match. One round is a one-shot game.
    matches : int
        How many matches, each from an empty history. Raising it pays only for the new ones.
    seed : int
        Another seed is another sample.
    history : str
        In a game that is a function, "none" starts a new conversation in each round. In a matrix game, how past
        rounds are shown: "paper", "compact", "last-5" (or any number) or "none".
    sample : str, optional
        A name that keeps two like experiments from sharing their replies.
    condition : str, optional
        The label of its rows in the moves table.
    identifier : bool
        End each plain one-shot prompt with ten random digits, as the paper does.
    labels : dict, optional
        For each move of a matrix game, what models see and write in its place.
    factors : dict
        Further columns for its rows, as `lg.cross` sets them. They label the rows and change no play.

    Notes
    -----
    An experiment may have 250,000 matches and 2,000,000 rows. It is replayed in memory, where a row takes about 1 kB
    for a bot and 6 kB for a model, and an unplayed match 9 kB.

    Before any request, a few matches of your own game or bots are rehearsed with invented answers. They are refused if
    they play differently the second time, or draw from `random` or NumPy's global generator. A rehearsal can miss a
    rare branch, today's date and the order of a `set`; the next run then says which asks have changed. If a game fails
    only on invented text, the preview and the estimate say so, and play goes ahead.

    Examples
    --------
    >>> experiment = lg.Experiment("pd", [model, "tit-for-tat"], "PD1", rounds=3, matches=2)
    >>> len(lg.play_all([experiment]))
    12
    """

    game: str | Game | Callable[..., Any]
    players: Sequence[Player]
    prompt: AnyPrompt | Sequence[AnyPrompt] = None
    _: KW_ONLY
    rounds: int = 1
    matches: int = 1
    seed: int = 0
    history: str = "paper"
    sample: str | None = None
    condition: str | None = None
    identifier: bool = True
    labels: Mapping[str, str] | None = None
    factors: Mapping[str, Any] = field(default_factory=dict, hash=False)

    matches_alike: ClassVar[bool] = True  # whether some of its matches can stand for the others in an estimate
    reserved_names: ClassVar[frozenset[str]] = RESERVED_NAMES  # those that no ask or note may have

    def __post_init__(self) -> None:
        keep = partial(object.__setattr__, self)  # the dataclass is frozen
        keep("rounds", whole_number("rounds", self.rounds))
        keep("matches", whole_number("matches", self.matches, most=MOST_MATCHES))
        keep("seed", whole_number("seed", self.seed, least=0))
        if isinstance(self.players, str) or not isinstance(self.players, Sequence):
            raise StudyError("players must be a list with one for each seat, such as [model, 'uniform'].")
        keep("players", tuple(self.players))
        if isinstance(self.prompt, list):
            keep("prompt", tuple(self.prompt))
        self._check_players()
        whole_number("rounds times matches times seats", self.rounds * self.matches * len(self.players), most=MOST_ROWS)
        keep("factors", self._checked_factors())
        _ = self.key  # a bad prompt fails here, and a prompt's file is read once
        for seat_prompt in self.seat_prompts.values():
            seat_prompt.check_templates(self.rounds)

    def _check_players(self) -> None:
        for seat, player in enumerate(self.players, 1):
            if isinstance(player, str):
                bots.check_bot(player, self.matrix, len(self.players), seat)
            elif not isinstance(player, Model) and not callable(player):
                raise StudyError(f"{player!r} cannot play. A player is an lg.Model, a bot's name or a function.")

    def _checked_factors(self) -> dict[str, Any]:
        if not isinstance(self.factors, Mapping):
            raise StudyError("factors must be a dict such as {'order': 'CD'}. lg.cross sets them for a whole design.")
        factors = {str(name): _label_of(level) for name, level in self.factors.items()}
        for name, level in factors.items():
            if name in _OWN_COLUMNS and (name, level) != ("game", self.game_name):
                raise StudyError(f"The moves table has a column {name!r} of its own. Give the factor another name.")
        return factors

    @cached_property
    def procedure(self) -> Procedure:
        """How the game is put to its players."""
        return FunctionProcedure(self) if callable(self.game) else MatrixProcedure(self)

    @property
    def matrix(self) -> Game | None:
        """The game, unless it is a function."""
        return self.procedure.matrix

    @property
    def game_name(self) -> str:
        return self.procedure.name

    @property
    def seat_prompts(self) -> Mapping[int, SeatPrompt]:
        """For each model's seat in a matrix game, its prompt with every file read."""
        return self.procedure.seat_prompts

    @property
    def prompt_names(self) -> list[str | None]:
        """The name of each seat's prompt."""
        return self.procedure.prompt_names

    @property
    def prompt_name(self) -> str | None:
        """One name for all the seats' prompts, such as "P1" or "P1 / P2"."""
        return " / ".join(dict.fromkeys(filter(None, self.prompt_names))) or None

    @cached_property
    def models(self) -> dict[int, Model]:
        """The players that are models, by seat."""
        return {seat: player for seat, player in enumerate(self.players, 1) if isinstance(player, Model)}

    @cached_property
    def player_names(self) -> list[str]:
        return [name_of(player) for player in self.players]

    @property
    def match_numbers(self) -> Sequence[int]:
        return range(1, self.matches + 1)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change the answers, and nothing else. More rounds or matches extend the same experiment."""
        # The store keeps this as JSON, so the order is fixed here and not by the procedure.
        identity = dict.fromkeys(["game", "players", "prompt", "history", "identifier", "labels", "seed", "sample"])
        identity["players"] = [player_identity(player) for player in self.players]
        identity["seed"] = self.seed
        identity["sample"] = None if self.sample is None else str(self.sample)
        identity |= self.procedure.identity()
        return {name: value for name, value in identity.items() if value is not None}

    @cached_property
    def identity_as_json(self) -> str:
        return json.dumps(self.identity)

    def where(self, match: int, round_number: int) -> str:
        """Name a round, for the start of an error."""
        return f"Round {round_number} of match {match} of {self.title!r} ({self.game_name})"

    @cached_property
    def key(self) -> str:
        """The digest by which the store knows the experiment."""
        return digest(self.identity)

    @cached_property
    def file_stem(self) -> str:
        """The name of its file in the store. A person can read it, and the package finds it without a search."""
        first_model = next(iter(self.models.values()), None)
        model = re.split(r"[/\\]", first_model.bare_name)[-1] if first_model else "bots"
        prompt = prompts.name_of(self.identity["prompt"]) if "prompt" in self.identity else ""
        words = [self.game_name, self.identity.get("sample", ""), prompt, model, f"seed{self.seed}", self.key]
        safe_words = [re.sub(r"[^A-Za-z0-9]+", "-", word)[:_LONGEST_WORD].strip("-") for word in words]
        return "_".join(filter(None, safe_words))

    @cached_property
    def title(self) -> str:
        """The value of the `condition` column."""
        if self.condition is not None:
            return str(self.condition)
        names = self.player_names
        if len(names) > 3:
            names = [f"{count} {name}" if count > 1 else name for name, count in Counter(names).items()]
        sides = " v ".join(names)
        # The key knows a function by its name, which two partials, lambdas or closures can share.
        unnamed = [functions.fingerprint(bot) for bot in filter(callable, self.players) if not functions.is_named(bot)]
        game = functions.unwrapped(self.game)
        if callable(game) and not functions.is_named(game):
            unnamed.append(functions.code_fingerprint(game))
        mark = digest(self.key, unnamed) if unnamed else self.key
        return f"{self.prompt_name or self.game_name}, {sides}, {self.matches}x{self.rounds} [{mark[:8]}]"


def as_design(experiments: Experiment | Sequence[Experiment]) -> list[Experiment]:
    """Give one experiment or several as a list, and refuse two that would share their draws or their label."""
    design = [experiments] if isinstance(experiments, Experiment) else list(experiments)
    if not design or not all(isinstance(experiment, Experiment) for experiment in design):
        raise StudyError("Expected a list of at least one lg.Experiment.")
    keys, titles = set(), set()
    for experiment in design:
        if experiment.key in keys:
            raise StudyError(
                f"{experiment.title!r} would repeat the draws of an earlier experiment in the list. "
                "Remove it, or give it its own sample= or seed=." + _advice_on_functions(experiment)
            )
        if experiment.title in titles:
            raise StudyError(f"Two experiments have the condition {experiment.title!r}. Give each its own.")
        keys.add(experiment.key)
        titles.add(experiment.title)
    return design


def cross(make: Callable[..., Experiment], /, **factors: Iterable[Any]) -> list[Experiment]:
    """Make an experiment for each combination of the factors' levels.

    Parameters
    ----------
    make : callable
        Called with one level of each factor, by name. It returns that cell's lg.Experiment.
    **factors
        The levels of each factor, as in `order=["CD", "DC"]`. The first is the baseline of `lg.stats.effects`.

    Returns
    -------
    list of Experiment
        To pass to `lg.play_all`. Their rows get a column for each factor, and a `condition` such as "order=CD".

    Notes
    -----
    A level can be anything, and there may be 100,000 combinations. Two that would be sent the same messages are
    refused.

    Examples
    --------
    >>> design = lg.cross(lambda rival: lg.Experiment("pd", [model, rival], "PD1"), rival=["grim", "uniform"])
    >>> [cell.condition for cell in design]
    ['rival=grim', 'rival=uniform']
    """
    if not callable(make) or not factors:
        raise StudyError("Give a function and at least one factor, as in lg.cross(make, order=['CD', 'DC']).")
    levels = {name: _levels_of(name, given) for name, given in factors.items()}
    if math.prod(map(len, levels.values())) > MOST_CELLS:
        raise StudyError(f"A crossed design may have {MOST_CELLS:,} cells. Use fewer factors or levels.")
    # A column of numbers and text together, as from [0.5, None], could be neither sorted nor saved as parquet.
    text_factors = {name for name in levels if any(isinstance(_label_of(level), str) for level in levels[name])}
    cells: dict[str, Experiment] = {}
    for combination in product(*levels.values()):
        cell = _make_cell(make, dict(zip(levels, combination, strict=True)), text_factors)
        if twin := cells.get(cell.key):
            raise StudyError(
                f"The cells {twin.title!r} and {cell.title!r} are the same experiment, and would share their draws. "
                "Use every factor in make: in the prompt, a player or the game. More rounds or matches only extend an "
                "experiment, so give such cells each a sample= of its own." + _advice_on_functions(cell)
            )
        cells[cell.key] = cell
    return as_design(list(cells.values()))


def _make_cell(make: Callable[..., Experiment], levels: dict[str, Any], text_factors: set[str]) -> Experiment:
    """Make the experiment for one level of each factor, and label it with those levels."""
    experiment = make(**levels)
    if not isinstance(experiment, Experiment):
        raise StudyError(f"make must return one lg.Experiment, and it returned a {type(experiment).__name__}.")
    parts = [f"{name}={_label_of(level)}" for name, level in levels.items()]
    if experiment.condition is not None:
        parts.insert(0, experiment.title)
    labels = {name: str(_label_of(level)) if name in text_factors else level for name, level in levels.items()}
    return replace(experiment, factors={**experiment.factors, **labels}, condition=", ".join(parts))


def _levels_of(name: str, given: object) -> list[Any]:
    # A set has no first level, and text would be taken apart into letters.
    levels = list(given) if isinstance(given, Iterable) and not isinstance(given, str | set | frozenset) else []
    if not levels:
        raise StudyError(f"Give the levels of {name} as a list of at least one, such as {name}=['a', 'b'].")
    return levels


def _label_of(level: object) -> str | Real:
    """Write a factor's level as one cell of a table. None would be a missing value, whose rows pandas drops."""
    if isinstance(level, str | Real):
        return level
    if isinstance(level, list | tuple):
        return " ".join(str(_label_of(item)) for item in level)
    if isinstance(level, Prompt):
        return str(level.text)
    if isinstance(level, Game):
        return level.name
    if isinstance(level, partial):
        given = ", ".join(f"{name}={_label_of(value)}" for name, value in level.keywords.items())
        return f"{_label_of(level.func)}({given})"
    return "none" if level is None else getattr(level, "__name__", str(level))


def _advice_on_functions(experiment: Experiment) -> str:
    """Explain why two experiments that differ only inside a function have one key."""
    advice = ""
    if callable(experiment.game):
        advice += " A game is known by its name, so pass what differs with functools.partial, and not in a closure."
    if any(map(callable, experiment.players)):
        advice += (
            " A bot is known by its name alone, so cells that differ in its arguments each need a sample= of their own."
        )
    return advice
