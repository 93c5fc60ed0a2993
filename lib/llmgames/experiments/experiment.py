"""An experiment: who plays what, for how long. Making one checks it, and plays nothing."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from llmgames.errors import StudyError, whole_number
from llmgames.experiments import bots, prompts
from llmgames.experiments.digests import digest
from llmgames.games import Game, as_game
from llmgames.models.model import Model

Player = Model | str | Callable[..., str]


@dataclass(frozen=True)
class Experiment:
    """`matches` matches of `rounds` rounds; one-shot play is `rounds=1`.

    A player is a Model, a bot's name, or a function of the history and a random generator.
    `prompt` is one of the paper's names, a file or text. `history` is "paper", "compact", "last-K" or "none".
    `sample` keeps like experiments apart, `condition` labels the rows, `identifier` ends each one-shot prompt with
    a number of its own, and `labels` maps each move to what models see and write in its place.
    """

    game: str | Game
    players: Sequence[Player]
    prompt: str | Path | None = None
    _: KW_ONLY
    rounds: int = 1
    matches: int = 1
    seed: int = 0
    history: str = "paper"
    sample: str | None = None
    condition: str | None = None
    identifier: bool = True
    labels: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        for field, least in (("rounds", 1), ("matches", 1), ("seed", 0)):
            object.__setattr__(self, field, whole_number(field, getattr(self, field), least))
        if isinstance(self.players, str) or not isinstance(self.players, Sequence) or len(self.players) not in (2, 3):
            raise StudyError("players must be a list of two or three, such as [model, model] or [model, 'uniform'].")
        object.__setattr__(self, "players", tuple(self.players))
        for player in self.players:
            if isinstance(player, str):
                bots.check_bot(player, self.rules, len(self.players))
            elif not isinstance(player, Model) and not callable(player):
                raise StudyError(f"{player!r} cannot play. A player is an lg.Model, a bot's name or a function.")
        if self.models and self.prompt is None:
            raise StudyError("A model needs a prompt: one of the paper's, such as 'P1' or 'PD1', or your own text.")
        if self.labels is not None and not (isinstance(self.labels, Mapping) and {*self.labels} == {*self.rules.moves}):
            raise StudyError(f"labels must be a dict with one label for each of {', '.join(self.rules.moves)}.")
        prompts.window(self.history)
        _ = self.as_shown, self.key  # a bad label or prompt fails here, and a prompt's file is read once

    @cached_property
    def rules(self) -> Game:
        return as_game(self.game)

    @cached_property
    def as_shown(self) -> Game:
        """The game in the words that models see and write."""
        if not self.labels:
            return self.rules
        return Game(f"relabelled {self.rules.name}", [self.labels[m] for m in self.rules.moves], self.rules.payoffs)

    @property
    def models(self) -> dict[int, Model]:
        return {seat: player for seat, player in enumerate(self.players, 1) if isinstance(player, Model)}

    @property
    def player_names(self) -> list[str]:
        return [getattr(p, "__name__", type(p).__name__) if callable(p) else str(p) for p in self.players]

    @cached_property
    def _named_prompt(self) -> tuple[str | None, str | None]:
        return (None, None) if self.prompt is None else prompts.resolve(self.prompt, self.rules, bool(self.labels))

    @property
    def prompt_name(self) -> str | None:
        return self._named_prompt[0]

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change the answers, and nothing else. More rounds or matches extend the same design."""
        game = self.rules
        chosen = {
            "game": {"name": game.name, "moves": game.moves, "names": game.names, "payoffs": game.payoffs},
            "players": [
                player.identity if isinstance(player, Model) else {"function" if callable(player) else "bot": name}
                for player, name in zip(self.players, self.player_names, strict=True)
            ],
            "prompt": self._named_prompt[1],
            "history": self.history if self.rounds > 1 else None,
            "identifier": bool(self.identifier) if self.rounds == 1 else None,
            "labels": dict(self.labels) if self.labels else None,
            "seed": self.seed,
            "sample": None if self.sample is None else str(self.sample),
        }
        return {name: value for name, value in chosen.items() if value is not None}

    @cached_property
    def key(self) -> str:
        return digest(self.identity)

    @cached_property
    def file_stem(self) -> str:
        """A name that a person can read. It depends on the design alone, so it is found without a search."""
        first = next(iter(self.models.values()), None)
        prompt = prompts.name_of(self.identity["prompt"]) if "prompt" in self.identity else ""
        model = re.split(r"[/\\]", first.name)[-1] if first else "bots"
        words = [self.rules.name, self.identity.get("sample", ""), prompt, model, f"seed{self.seed}", self.key]
        return "_".join(filter(None, (re.sub(r"[^A-Za-z0-9]+", "-", word)[:28].strip("-") for word in words)))

    @property
    def title(self) -> str:
        """The value of the `condition` column."""
        if self.condition is not None:
            return str(self.condition)
        sides = " v ".join(self.player_names)
        return f"{self.prompt_name or self.rules.name}, {sides}, {self.matches}x{self.rounds} [{self.key[:8]}]"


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
                "Remove it, or give it its own sample= or seed=."
            )
        if experiment.title in titles:
            raise StudyError(f"Two experiments have the condition {experiment.title!r}. Give each its own.")
        keys.add(experiment.key)
        titles.add(experiment.title)
    return design
