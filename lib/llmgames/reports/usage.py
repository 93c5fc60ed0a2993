"""How one model was used, as its stored replies show it."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from llmgames.codes import distinct
from llmgames.models import completions
from llmgames.models.model import CONSTRAINTS, LOCAL, PYTHON, variant_of
from llmgames.models.services import SERVICES

ROUND = ["key", "match", "round"]
_NOT_SENT = {"precision", "gpu", "refused", "signature"}  # stored among the settings, and reported apart
# Each entry is one sampler, under the names that servers give it.
_SAMPLERS = [("temperature",), ("top_p",), ("top_k",), ("min_p",), ("repeat_penalty", "repetition_penalty")]


class _Batch(NamedTuple):
    """Replies that were asked for alike."""

    player: dict[str, Any]  # the model's identity
    settings: dict[str, Any]
    reading: bool  # then its settings are not the player's
    replies: int


class Usage:
    """Of some models' replies. Bots' are left out."""

    def __init__(self, replies: pd.DataFrame) -> None:
        replies = replies[replies["endpoint"] != "bot"]
        self.replies = replies if "void" in replies else replies.assign(void=_void(replies))
        followed_up, older = replies["question"].notna(), replies["format"] < 3
        redrawn, rounds = (replies["attempt"] > 1) & ~followed_up, self.replies.drop_duplicates(ROUND)
        self.asked = len(replies[followed_up].drop_duplicates([*ROUND, "seat", "ask"]))  # which answer they chose
        # Formats 1 and 2 also drew again what they could not read.
        self.empty, self.unread = (redrawn & ~older).sum(), (redrawn & older).sum()
        self.void, self.rounds = rounds["void"].sum(), len(rounds)

    def by_model(self) -> Iterator[tuple[str, "Usage"]]:
        """A round that one model left void is void for the others too."""
        groups = list(self.replies.groupby(["model", "endpoint"], sort=False))
        places = Counter(model for (model, _), _ in groups)
        for (model, endpoint), own in groups:
            yield f"{model} at {endpoint}" if places[model] > 1 else model, Usage(own)

    @cached_property
    def _batches(self) -> list[_Batch]:
        settings = self.replies["settings"].str.replace(r'"seed": ?-?\d+', '"seed": 0', regex=True)  # one a draw
        batch, kinds = distinct(self.replies.assign(settings=settings), "design", "seat", "settings", "reading")
        sizes = Counter(batch.tolist())
        return [
            _Batch(json.loads(design)["players"][seat - 1], json.loads(sent), bool(reading), sizes[code])
            for code, (design, seat, sent, reading) in enumerate(kinds)
        ]

    @property
    def _draws(self) -> list[_Batch]:
        return [batch for batch in self._batches if not batch.reading]

    @property
    def endpoint(self) -> str:
        return self.replies["endpoint"].iloc[0]

    @property
    def is_local(self) -> bool:
        return self.replies["model"].iloc[0].startswith(LOCAL)

    @property
    def served_as(self) -> str:
        return ", ".join(self.replies["served_model"].dropna().unique())

    @property
    def dates(self) -> str:
        return " to ".join(dict.fromkeys(time[:10] for time in self.replies["time"].agg(["min", "max"])))

    @property
    def system_prompts(self) -> str:
        return " / ".join(sorted({batch.player.get("system", "") for batch in self._batches} - {""}))

    @property
    def precision(self) -> str:
        found = {
            variant_of(batch.player, batch.settings).get("precision", "the GGUF file's") for batch in self._batches
        }
        return " or ".join(sorted(found))

    @property
    def gpu(self) -> str:
        return " or ".join(sorted({batch.settings.get("gpu", "not recorded") or "none" for batch in self._batches}))

    @cached_property
    def sent(self) -> dict[str, list[str]]:
        """The values of each setting."""
        sent: dict[str, dict[str, None]] = {}
        for name, value in (setting for batch in self._draws for setting in batch.settings.items()):
            shown = "one per draw" if name == "seed" else value if isinstance(value, str) else json.dumps(value)
            sent.setdefault(name, {})[shown] = None
        return {name: list(values) for name, values in sent.items() if name not in _NOT_SENT}

    @property
    def dropped(self) -> str:
        """The fields that would have been sent, and were not, since the server refused them."""
        missing: Counter[str] = Counter()
        for batch in self._draws:
            missing.update(dict.fromkeys(completions.refused_fields(batch.player, batch.settings), batch.replies))
        draws = sum(batch.replies for batch in self._draws)
        return ", ".join(name if n == draws else f"{name} ({n:,} of the replies)" for name, n in missing.items())

    @property
    def constrained(self) -> int:
        """How many draws a grammar or a schema limited."""
        return sum(batch.replies for batch in self._draws if CONSTRAINTS & batch.settings.keys())

    @cached_property
    def _ignored(self) -> set[str]:
        """The fields that the server is known to take, and not to use."""
        marks, endpoints = ({*self.replies[name].dropna().unique()} for name in ("fingerprint", "endpoint"))
        known = (each for each in SERVICES.values() if each.get("fingerprint") in marks or each["url"] in endpoints)
        return {name for service in known for name in service.get("ignores", [])}

    @property
    def unsettable(self) -> str:
        """The samplers that no request can set."""
        return ", ".join(names[0] for names in _SAMPLERS if names[0] in self._ignored)

    @property
    def left_to_server(self) -> str | None:
        """The samplers that kept the server's defaults. None if that is not known."""
        heeded = self.sent.keys() - self._ignored
        return None if self.endpoint == PYTHON else ", ".join(names[0] for names in _SAMPLERS if not heeded & {*names})


def _void(replies: pd.DataFrame) -> pd.Series:
    """A draw may have several rows, its steps and attempts, and a round is void if none of some draw's holds a move."""
    moved = replies.groupby([*ROUND, "seat", "ask"], dropna=False)["move"].transform("count") > 0
    return ~moved.groupby([replies[column] for column in ROUND]).transform("all")
