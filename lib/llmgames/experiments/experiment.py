"""An experiment: who plays what, for how long. Making one checks it, and plays nothing."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any

from llmgames import table
from llmgames.errors import StudyError, whole_number
from llmgames.experiments import bots, own_game, players, prompter, prompts
from llmgames.experiments.digests import digest
from llmgames.experiments.players import Player
from llmgames.experiments.prompts import Prompt
from llmgames.games import Game, as_game, check_players, relabelled
from llmgames.models import functions
from llmgames.models.model import Model

AnyPrompt = str | Path | Prompt | None
MOST_MATCHES, MOST_ROWS = 250_000, 2_000_000  # an experiment is replayed in memory
TAKEN_COLUMNS = {
    *table.COLUMNS,
    *table.ORIGIN,
    *table.OF_GAME,
    "quoted_move",
    "legal_answers",
    "number",
    "legal",
}


@dataclass(frozen=True)
class Experiment:
    """Who plays what, and for how long. Making one checks it, and sends nothing.

    Args:
        game: "rps", "pd", a Game, or a generator function of a match that plays one round.
        players: For each seat a Model, a bot's name, or a function of the history (in a game that is a function,
            of the ask) and a random generator.
        prompt: One of the paper's names, text, a file or a Prompt; or a list with one for each seat.
        rounds: The rounds of a match. One round is a one-shot game.
        matches: How many matches, each from an empty history. Raising it pays only for the new ones.
        seed: Another seed is another sample.
        history: How past rounds are shown: "paper", "compact", "last-5" (or any number) or "none". A game
            that is a function takes only the default, which is one conversation a seat, or "none".
        sample: A name that keeps two like experiments from sharing their replies.
        condition: The label of its rows in the moves table.
        identifier: End each plain one-shot prompt with ten random digits, as the paper does.
        labels: For each move, what models see and write in its place.
        factors: Further columns for its rows, as `cross` sets them. They label the rows and change no play.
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

    def __post_init__(self) -> None:
        keep = partial(object.__setattr__, self)
        keep("rounds", whole_number("rounds", self.rounds))
        keep("matches", whole_number("matches", self.matches, most=MOST_MATCHES))
        keep("seed", whole_number("seed", self.seed, least=0))
        keep("players", self._checked_players())
        whole_number("rounds times matches times seats", self.rounds * self.matches * len(self.players), most=MOST_ROWS)
        keep("factors", self._checked_factors())
        if isinstance(self.prompt, list):
            keep("prompt", tuple(self.prompt))
        self._check_wording()
        _ = self.key  # a bad prompt fails here, and a prompt's file is read once
        for script in self.scripts.values():
            prompter.check_templates(script, self.rounds)

    def _check_wording(self) -> None:
        if self.matrix is None:
            if self.prompt is not None or self.labels is not None:
                raise StudyError(f"{self.game_name} writes its own text, so it takes no prompt and no labels.")
            if self.history not in ("paper", "none"):
                raise StudyError(
                    f'In a game that is a function, leave history out, or make it "none", not {self.history!r}. '
                    "With seat.tell, the function can then write a history of its own."
                )
            return
        if self.labels is not None and not (
            isinstance(self.labels, Mapping) and {*self.labels} == {*self.matrix.moves}
        ):
            raise StudyError(f"labels must be a dict with one label for each of {', '.join(self.matrix.moves)}.")
        _ = prompts.window(self.history), self.as_shown

    def _checked_players(self) -> tuple[Player, ...]:
        if isinstance(self.players, str) or not isinstance(self.players, Sequence):
            raise StudyError("players must be a list with one for each seat, such as [model, 'uniform'].")
        if self.matrix:
            check_players(self.matrix, len(self.players))
        else:
            whole_number("The number of players", len(self.players), most=own_game.MOST_SEATS)
        for seat, player in enumerate(self.players, 1):
            if isinstance(player, str):
                bots.check_bot(player, self.matrix, len(self.players), seat)
            elif not isinstance(player, Model) and not callable(player):
                raise StudyError(f"{player!r} cannot play. A player is an lg.Model, a bot's name or a function.")
        return tuple(self.players)

    def _checked_factors(self) -> dict[str, Any]:
        if not isinstance(self.factors, Mapping):
            raise StudyError("factors must be a dict such as {'order': 'CD'}. lg.cross sets them for a whole design.")
        factors = {str(name): label_of(level) for name, level in self.factors.items()}
        for name, level in factors.items():
            if name in TAKEN_COLUMNS and (name, level) != ("game", self.game_name):
                raise StudyError(f"The moves table has a column {name!r} of its own. Give the factor another name.")
        return factors

    @cached_property
    def matrix(self) -> Game | None:
        """The game, unless it is a function."""
        return None if callable(self.game) else as_game(self.game)

    @property
    def game_name(self) -> str:
        return self.matrix.name if self.matrix else functions.name_of(functions.unwrapped(self.game))

    @cached_property
    def as_shown(self) -> Game:
        """A matrix game in the words that models see and write."""
        assert self.matrix
        return relabelled(self.matrix, self.labels) if self.labels else self.matrix

    @cached_property
    def models(self) -> dict[int, Model]:
        return {seat: player for seat, player in enumerate(self.players, 1) if isinstance(player, Model)}

    @cached_property
    def player_names(self) -> list[str]:
        return [players.name_of(player) for player in self.players]

    @cached_property
    def _named_prompts(self) -> list[tuple[str | None, prompts.Kept | None]]:
        """For each seat. A prompt that all the models share is every seat's, however it was given."""
        seats = range(1, len(self.players) + 1)
        if self.matrix is None:
            return [(None, None) for _ in seats]
        given: Any = self.prompt if isinstance(self.prompt, tuple) else [self.prompt] * len(seats)
        if len(given) != len(seats):
            raise StudyError(
                f"A list of prompts needs one for each of the {len(seats)} seats, and this has {len(given)}. Give a "
                "bot's seat None. To compare prompts, make an experiment for each."
            )
        if any(given[seat - 1] is None for seat in self.models):
            raise StudyError("A model needs a prompt: one of the paper's, such as 'P1' or 'PD1', or your own text.")
        named = {
            seat: prompts.resolve(given[seat - 1], self.matrix, bool(self.labels))
            for seat in self.models or seats
            if given[seat - 1] is not None
        }
        first = next(iter(named.values()), (None, None))
        shared = all(kept == first[1] for _, kept in named.values())
        return [first if shared else named.get(seat, (None, None)) for seat in seats]

    @cached_property
    def prompt_names(self) -> list[str | None]:
        return [name for name, _ in self._named_prompts]

    @property
    def prompt_name(self) -> str | None:
        return " / ".join(dict.fromkeys(filter(None, self.prompt_names))) or None

    @cached_property
    def scripts(self) -> dict[int, prompter.Script]:
        """For each model's seat in a matrix game, its prompt with every file read."""
        return {seat: prompter.script_of(self.identity, seat, self.matrix) for seat in self.models if self.matrix}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change the answers, and nothing else. More rounds or matches extend the same experiment."""
        game: Any = self.game
        chosen = dict.fromkeys(["game", "players", "prompt", "history", "identifier", "labels", "seed", "sample"]) | {
            "players": [players.identity_of(player) for player in self.players],
            "seed": self.seed,
            "sample": None if self.sample is None else str(self.sample),
            **(
                self._of_matrix(self.matrix)
                if self.matrix
                else {"game": own_game.identity_of(game), "history": self.history}
            ),
        }
        return {name: value for name, value in chosen.items() if value is not None}

    def _of_matrix(self, game: Game) -> dict[str, Any]:
        kept = [kept for _, kept in self._named_prompts]
        templates = [Prompt(**each) for each in kept if isinstance(each, dict)]
        plain = not templates or any(isinstance(each, str) for each in kept)
        history = self.history if plain or self.history != "compact" else "paper"  # a template has its own form
        return {
            "game": {name: value for name, value in vars(game).items() if value is not None},
            "prompt": kept[0] if all(each == kept[0] for each in kept) else kept,
            "history": history if self.rounds > 1 else None,
            "identifier": bool(self.identifier) if self.rounds == 1 and plain else None,
            "labels": dict(self.labels) if self.labels else None,
            "rounds": self.rounds if any("rounds" in prompter.variables_of(each) for each in templates) else None,
        }

    @cached_property
    def identity_as_json(self) -> str:
        return json.dumps(self.identity)

    def where(self, match: int, round_number: int) -> str:
        return f"Round {round_number} of match {match} of {self.title!r} ({self.game_name})"

    @cached_property
    def key(self) -> str:
        return digest(self.identity)

    @cached_property
    def file_stem(self) -> str:
        """A name that a person can read. It depends on the design alone, so it is found without a search."""
        first = next(iter(self.models.values()), None)
        prompt = prompts.name_of(self.identity["prompt"]) if "prompt" in self.identity else ""
        model = re.split(r"[/\\]", first.bare_name)[-1] if first else "bots"
        words = [self.game_name, self.identity.get("sample", ""), prompt, model, f"seed{self.seed}", self.key]
        return "_".join(filter(None, (re.sub(r"[^A-Za-z0-9]+", "-", word)[:28].strip("-") for word in words)))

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
        unnamed = [functions.fingerprint(p) for p in self.players if callable(p) and not functions.is_named(p)]
        if self.matrix is None and not functions.is_named(game := functions.unwrapped(self.game)):
            unnamed.append(functions.code_fingerprint(functions.reached(game, functions.fixed)))
        mark = digest(self.key, unnamed) if unnamed else self.key
        return f"{self.prompt_name or self.game_name}, {sides}, {self.matches}x{self.rounds} [{mark[:8]}]"


def label_of(level: object) -> str | Real:
    """A factor's level as one cell of a table. None would be a missing value, whose rows pandas drops."""
    if isinstance(level, str | Real):
        return level
    if isinstance(level, list | tuple):
        return " ".join(str(label_of(item)) for item in level)
    if isinstance(level, Prompt):
        return str(level.text)
    if isinstance(level, Game):
        return level.name
    if isinstance(level, partial):
        given = ", ".join(f"{name}={label_of(value)}" for name, value in level.keywords.items())
        return f"{label_of(level.func)}({given})"
    return "none" if level is None else getattr(level, "__name__", str(level))


def known_by_name(experiment: Experiment) -> str:
    """Why two experiments that differ only inside a function have one key."""
    game = " A game is known by its name, so pass what differs with functools.partial, and not in a closure."
    bot = " A bot is known by its name alone, so cells that differ in its arguments each need a sample= of their own."
    return game * (experiment.matrix is None) + bot * any(map(callable, experiment.players))


def as_design(experiments: Experiment | Sequence[Experiment]) -> list[Experiment]:
    """A list of experiments that share no draw and no label."""
    design = [experiments] if isinstance(experiments, Experiment) else list(experiments)
    if not design or not all(isinstance(experiment, Experiment) for experiment in design):
        raise StudyError("Expected a list of at least one lg.Experiment.")
    keys, titles = set(), set()
    for experiment in design:
        if experiment.key in keys:
            raise StudyError(
                f"{experiment.title!r} would repeat the draws of an earlier experiment in the list. "
                "Remove it, or give it its own sample= or seed=." + known_by_name(experiment)
            )
        if experiment.title in titles:
            raise StudyError(f"Two experiments have the condition {experiment.title!r}. Give each its own.")
        keys.add(experiment.key)
        titles.add(experiment.title)
    return design
