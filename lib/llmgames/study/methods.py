"""A study's methods, from its design and its stored replies: paragraphs for a paper, and a table of what was run."""

import json
import platform
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from textwrap import shorten

import pandas as pd

from llmgames import paper
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.prompts import PAPER_PROMPTS
from llmgames.games import Game
from llmgames.models.completions import refused_fields
from llmgames.models.model import CONSTRAINTS, LOCAL, PYTHON, ROUNDED, sampling_variant
from llmgames.models.services import SERVICES
from llmgames.phrases import joined, percent
from llmgames.playing.judge import Judging
from llmgames.playing.live import repeated_ids
from llmgames.playing.runner import clients_for, notes_on_old_settings
from llmgames.study.played import FORCED, PlayedExperiments, title_of

_GAMES = {"rps": "Rock-Paper-Scissors", "pd": "the Prisoner’s Dilemma"}
_HISTORIES = {
    "paper": "every earlier round with its payoffs",
    "compact": "only the moves of every earlier round",
    "none": "no earlier round",
}
_PLUMBING = {"grammar", "seed", "logprobs", "top_logprobs", "chat_template_kwargs", "slots"}
_MOST_LISTED = 4  # more are left to the table of conditions

_PACKAGES = ("llmgames", "langchain-openai", "xllamacpp", "pandas", "numpy", "scipy", "statsmodels", "matplotlib")
_NOT_SENT = {"precision", "gpu", "refused", "signature"}  # stored among the settings, and reported apart
# Each entry is one sampler, under the names that servers give it.
_SAMPLERS = [("temperature",), ("top_p",), ("top_k",), ("min_p",), ("repeat_penalty", "repetition_penalty")]


class ModelUsage:
    """The facts of one model's stored replies."""

    def __init__(self, replies: pd.DataFrame) -> None:
        self.replies = replies
        self.endpoint = replies["endpoint"].iloc[0]
        self.is_local = replies["model"].iloc[0].startswith(LOCAL)
        self.served_as = ", ".join(replies["served_model"].dropna().unique())
        self.dates = " to ".join(dict.fromkeys(time[:10] for time in replies["time"].agg(["min", "max"])))

        is_follow_up = replies["question"].notna()
        self.followed_up = len(replies[is_follow_up].drop_duplicates(["key", "match", "round", "seat", "ask"]))
        redrawn = replies[(replies["attempt"] > 1) & ~is_follow_up]
        self.unread = sum(redrawn["format"] < 3)  # formats 1 and 2 also drew again what they could not read
        self.empty = len(redrawn) - self.unread

        draws = replies[~replies["reading"].eq(True)]  # a request that only reads has settings of its own
        unseeded = draws["settings"].str.replace(r'"seed": ?-?\d+', '"seed": "one per draw"', regex=True)
        values: dict[str, dict[str, None]] = {}
        refused: Counter[str] = Counter()
        systems, precisions, gpus = set(), set(), set()
        self.caps: set[int] = set()  # on a reply's tokens, as the user set them
        self.constrained = 0  # the draws that a grammar or a schema limited
        for (design, seat, stored), count in draws.groupby(["design", "seat", unseeded], sort=False).size().items():
            identity, settings = json.loads(design)["players"][seat - 1], json.loads(stored)
            for name, value in settings.items():
                values.setdefault(name, {})[value if isinstance(value, str) else json.dumps(value)] = None
            refused.update(dict.fromkeys(refused_fields(identity, settings), count))
            self.caps.update(filter(None, [(identity | identity.get("extra_body", {})).get("max_tokens")]))
            systems.add(identity.get("system", ""))
            precisions.add(sampling_variant(identity, settings).get("precision", "the GGUF file's"))
            gpus.add(settings.get("gpu", "not recorded") or "none")
            if CONSTRAINTS & settings.keys():
                self.constrained += count
        self.sent = {name: " or ".join(own) for name, own in values.items() if name not in _NOT_SENT}
        for name in "grammar", "json_schema":
            if len(values.get(name, ())) > 1:
                self.sent[name] = "for each set of legal answers"
        self.dropped = ", ".join(  # since the server refused them
            name if count == len(draws) else f"{name} ({count:,} of the replies)" for name, count in refused.items()
        )
        self.system_prompts = " / ".join(sorted(systems - {""}))
        self.precision = " or ".join(sorted(precisions))
        self.gpu = " or ".join(sorted(gpus))

        self.ignored = set()  # the fields that the server is known to take, and not to use
        fingerprints = {*replies["fingerprint"].dropna()}
        for service in SERVICES.values():
            if service["url"] == self.endpoint or service.get("fingerprint") in fingerprints:
                self.ignored.update(service.get("ignores", []))
        heeded = self.sent.keys() - self.ignored
        samplers = ", ".join(names[0] for names in _SAMPLERS if heeded.isdisjoint(names))
        self.left_to_server = None if self.endpoint == PYTHON else samplers  # None if that is not known


def paragraphs(played: PlayedExperiments, statistics: Iterable[str] = ()) -> list[str]:
    """The design, the models and the analysis. `statistics` holds the sentences that name the intervals' methods."""
    parts = []
    if played.states:
        design, counts = played.design, _counts(played)
        parts.append([*_sizes(design, counts), *_payoffs(design), *_prompts(design), *_losses(counts)])
        parts += [[*_model(name, usage)] for name, usage in by_model(played).items()]
    parts.append([f"We used llmgames {version('llmgames')}.", *statistics])
    return [" ".join(part) for part in parts]


def conditions(played: PlayedExperiments) -> pd.DataFrame:
    """A row of text for each condition. A column is left out if it is empty, or if the paragraphs say it for all."""
    if not played.states:
        return pd.DataFrame()
    several_games = len({experiment.matrix for experiment in played.design}) > _MOST_LISTED
    rows = [
        {
            "Condition": count.title,
            "Game": one.game_name,
            "Payoffs": _matrices(one.matrix) if several_games and one.matrix and one.matrix.payoffs else "",
            "Players": _players(one.player_names),
            "Prompt": one.prompt_name or "",
            "History": _history(one) or "",
            "Identifier": {True: "yes", False: "no", None: ""}[one.identity.get("identifier")],
            "Seed": str(one.seed),
            "Matches": f"{count.matches:,}",
            "Rounds": f"{'up to ' * count.shortened}{one.rounds:,}",
            "Void rounds": f"{count.void:,} of {count.rounds:,}",
            "On legal moves": "" if pd.isna(count.legal) else percent(count.legal) + ", forced" * count.forced,
        }
        for one, count in zip(played.design, _counts(played).itertuples(), strict=True)
    ]
    table = pd.DataFrame(rows)
    alike = [name for name in ("Game", "History", "Identifier", "Seed") if table[name].nunique() == 1]
    if len(set(played.models)) == 1 and all(len(one.models) == len(one.players) for one in played.design):
        alike.append("Players")
    return table.loc[:, table.ne("").any()].drop(columns=alike, errors="ignore")


def _players(names: Sequence[str]) -> str:
    return f"{names[0]} in each of {len(names)} seats" if names[1:] and len(set(names)) == 1 else " v ".join(names)


def _counts(played: PlayedExperiments) -> pd.DataFrame:
    """For each experiment: its matches, rounds and void rounds, and its median probability on legal moves."""
    rounds = played.rows.query("seat == 1").groupby("experiment")
    counts = rounds.agg(matches=("match", "nunique"), rounds=("void", "size"), void=("void", "sum"))
    counts["title"] = [title_of(state) for state in played.states]
    counts["shortened"] = counts["rounds"] < counts["matches"] * [one.rounds for one in played.design]
    rows = played.rows.groupby("experiment")
    counts["legal"] = rows["legal"].median()
    counts["forced"] = rows["held"].any() & (counts["legal"] < FORCED)
    counts["unmeasured"] = rows["held"].any() & counts["legal"].isna()
    return counts


def _sizes(design: Sequence[Experiment], counts: pd.DataFrame) -> Iterator[str]:
    sizes = counts.assign(
        game=[_game_name(one.game_name) for one in design],
        length=[one.rounds for one in design],
        rivals=[_rivals(one) for one in design],
        question=[one.question if isinstance(one, Judging) else None for one in design],
    )
    judged, sizes = sizes[sizes["question"].notna()], sizes[sizes["question"].isna()]
    parts = []
    for (rivals, length), own in sizes.groupby(["rivals", "length"], sort=False):
        matches, games = own["matches"].sum(), own["game"].unique().tolist()
        what = _some(matches, "one-shot game")
        if length > 1:
            what = (
                f"{_some(matches, 'match', 'matches')} of {'up to ' if own['shortened'].any() else ''}{length:,} rounds"
            )
        parts.append(f"{what} of {joined(games) if len(games) <= _MOST_LISTED else f'{len(games)} games'} {rivals}")
    seeds = [str(seed) for seed in sorted({one.seed for one in design})]
    if parts:
        yield f"We played {_some(len(sizes), 'condition')}: {'; '.join(parts)}."
    for place, row in judged.iterrows():
        judge = design[place].player_names[0]
        yield f"{judge} judged {_some(row['matches'], 'text')}, asked of each: “{_brief(row['question'])}”"
    yield f"The {'seed was' if len(seeds) == 1 else 'seeds were'} {joined(seeds)}."


def _game_name(name: str) -> str:
    return _GAMES.get(name, f"“{name}”")


def _rivals(experiment: Experiment) -> str:
    seats, models = len(experiment.players), experiment.models.values()
    if not models:
        return "between bots"
    if len(models) < seats:
        return "against bots"
    if seats == 1:
        return "with one player"
    return "in self-play" if len(set(models)) == 1 else "between models"


def _payoffs(design: Sequence[Experiment]) -> Iterator[str]:
    games = dict.fromkeys(one.matrix for one in design)
    if len(games) > _MOST_LISTED:
        yield "The table of conditions gives each game's payoffs."
        return
    for game in games:
        if game and game.payoffs:
            rows = "seat 1's move" if game.payoffs2 else "the player's own move"
            yield (
                f"The payoffs of {_game_name(game.name)}, with a row for {rows} in the order "
                f"{', '.join(game.moves)}, were {_matrices(game)}."
            )


def _matrices(game: Game) -> str:
    first, second = (re.sub(r"\.0\b", "", json.dumps(payoffs)) for payoffs in (game.payoffs, game.payoffs2))
    return f"{first} for seat 1 and {second} for seat 2" if game.payoffs2 else first


def _prompts(design: Sequence[Experiment]) -> Iterator[str]:
    design = [one for one in design if one.models]
    used = {name for one in design for name in one.prompt_names}
    rebuilt = [name for name, prompt in PAPER_PROMPTS.items() if name in used and "reconstructed" in prompt]
    if printed := [name for name in PAPER_PROMPTS if name in used and name not in rebuilt]:
        yield f"We took the {_named('prompt', printed)} from Vidler and Walsh (2025)."
    if rebuilt:
        source = "their" if printed else "Vidler and Walsh's (2025)"
        yield f"We rebuilt the {_named('prompt', rebuilt)} from {source} description."
    if (printed or rebuilt) and used - PAPER_PROMPTS.keys() - {None}:
        yield "The other prompts were our own."
    if histories := dict.fromkeys(filter(None, map(_history, design))):
        forms = (_HISTORIES.get(name, f"the last {name.removeprefix('last-')} rounds") for name in histories)
        yield f"In repeated play, the prompt gave {', or '.join(forms)}."
    tagged = [one.identity["identifier"] for one in design if "identifier" in one.identity]
    if any(tagged):
        every = sum(tagged) == sum(one.rounds == 1 for one in design)
        which = "Each" if every else f"In {_some(sum(tagged), 'condition')}, each"
        yield f"{which} one-shot prompt ended with an identifier of ten random digits."
    elif tagged:
        yield "One-shot prompts had no identifier."


def _history(experiment: Experiment) -> str | None:
    """The form of history that llmgames wrote into the prompt. A template or a function writes its own."""
    is_plain = experiment.models and isinstance(experiment.identity.get("prompt"), str)
    return experiment.history if is_plain and experiment.rounds > 1 else None


def _model(name: str, usage: ModelUsage) -> Iterator[str]:
    """How one model was asked, and how its replies were read."""
    replies, served, hidden = usage.replies, usage.served_as.rpartition("@")[2], _PLUMBING
    if usage.is_local:
        name = name.removeprefix(LOCAL).removesuffix(f":{ROUNDED}")
        place = f"ran in llama.cpp at the precision {usage.precision} (revision {served[:7]})"
        hidden = hidden | {"max_tokens", "json_schema"}  # ours only fit the legal answers
    else:
        place = "answered " + ("through Python" if usage.endpoint == PYTHON else f"at {usage.endpoint}")
        place += f" as {served}" if served not in (name, "") else ""
    yield f"{name} {place}, and gave {_some(len(replies), 'reply', 'replies')} ({usage.dates})."
    yield "Each reply was a request of its own."
    if chosen := [f"{key} {_brief(values)}" for key, values in usage.sent.items() if key not in hidden]:
        yield f"Its settings were {joined(chosen)}."
    if usage.is_local and usage.caps:
        yield f"Where we capped its replies, the cap was {' or '.join(map(str, sorted(usage.caps)))} tokens."
    if usage.dropped:
        yield f"The server refused {usage.dropped}, which we therefore did not send."
    if usage.left_to_server:
        yield f"The server's defaults held for {usage.left_to_server}."
    if usage.system_prompts:
        yield f"The system prompt was “{_brief(usage.system_prompts)}”."
    if held := usage.constrained:
        which = "every reply" if held == len(replies) else f"{held:,} of the {len(replies):,} replies"
        yield f"A grammar or schema held {which} to the legal answers."
    if (replies.loc[replies["ask"].isna(), "step"] > 1).any():
        yield "Where a prompt had several steps, the move was taken from the last."
    if stated := replies["weights"].count():
        yield f"For {_some(stated, 'move')} the model stated probabilities, and llmgames made the draw from them."
    if usage.followed_up:
        yield f"For {_some(usage.followed_up, 'answer')} that could not be read, we asked a follow-up question."
    if usage.empty:
        yield f"We drew {_some(usage.empty, 'empty reply', 'empty replies')} again."
    if usage.unread:
        yield f"We drew {_some(usage.unread, 'unread reply', 'unread replies')} again, which can bias the shares."


def _losses(counts: pd.DataFrame) -> Iterator[str]:
    if void := counts["void"].sum():
        shares = counts["void"] / counts["rounds"]
        yield f"Of {_some(counts['rounds'].sum(), 'round')}, {void:,} {'was' if void == 1 else 'were'} void."
        if len(counts) > 1:
            yield f"The condition that lost most, “{counts['title'][shares.idxmax()]}”, lost {percent(shares.max())}."
    else:
        yield "No round was void."
    if forced := counts["forced"].sum():
        yield (
            f"In {forced:,} of {_some(len(counts), 'condition')} play was forced: the median probability that the "
            f"model put on legal answers was under {FORCED:.0%}."
        )
    if unmeasured := counts["unmeasured"].sum():
        yield f"In {_some(unmeasured, 'condition')} it is not known how likely a legal answer was without the grammar."


def _some(count: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def _named(noun: str, names: Sequence[str]) -> str:
    return f"{noun}{'s' * (len(names) > 1)} {joined(names)}"


def _brief(text: str) -> str:
    return shorten(text, 200, placeholder=" …")


def by_model(played: PlayedExperiments) -> dict[str, ModelUsage]:
    """Each model's usage. A name that answered at two endpoints is two models."""
    groups = list(played.replies.groupby(["model", "endpoint"], sort=False))
    places = Counter(model for (model, _), _ in groups)
    return {
        f"{model} at {endpoint}" if places[model] > 1 else model: ModelUsage(own) for (model, endpoint), own in groups
    }


def versions() -> dict[str, str]:
    return {"Python": platform.python_version(), **{package: version(package) for package in _PACKAGES}}


def what_was_run(played: PlayedExperiments) -> pd.DataFrame:
    """A row for each fact, and a column for each model."""
    facts = {name: _facts(usage, played.rows) for name, usage in by_model(played).items()}
    return pd.DataFrame(facts).rename_axis("Model")


def _facts(usage: ModelUsage, rows: pd.DataFrame) -> dict[str, str]:
    """Of one model, from its replies and from those of the `rows` of play that it answered."""
    replies, place = usage.replies, ["key", "match", "round", "seat"]
    rows = rows.merge(replies[place]).drop_duplicates(place)
    rounds = rows.drop_duplicates(["key", "match", "round"])
    return {
        "Endpoint": usage.endpoint,
        "Served as": usage.served_as or "not reported",
        **({"Precision": usage.precision, "GPU": usage.gpu} if usage.is_local else {}),
        "Settings sent": "; ".join(f"{name} {values}" for name, values in usage.sent.items()) or "none",
        "Left to the server": "not known" if usage.left_to_server is None else usage.left_to_server or "no sampler",
        "System prompt": usage.system_prompts or "none sent",
        "Dates (UTC)": usage.dates,
        "Replies": f"{len(replies):,}",
        "Moves that needed a follow-up question": f"{usage.followed_up:,}",
        "Empty replies drawn again": f"{usage.empty:,}",
        **({"Unread replies drawn again": f"{usage.unread:,}"} if usage.unread else {}),
        "Repeated response ids": f"{repeated_ids(replies['response_id']):,}",
        "Void rounds": f"{rounds['void'].sum():,} of {len(rounds):,}",
        "Probability on legal moves": _legal_share(rows["legal"]),
        "Prompt tokens": _total(replies["prompt_tokens"]),
        "Cached tokens": _total(replies["cached_tokens"]),
        "Reply tokens": _total(replies["completion_tokens"]),
        "Cost": "unknown" if replies["cost"].isna().any() else f"${replies['cost'].sum():,.4f}",
        **({"Refused, and dropped": usage.dropped} if usage.dropped else {}),
    }


def _total(counts: pd.Series) -> str:
    if counts.isna().all():
        return "not reported"
    return f"{'at least ' if counts.isna().any() else ''}{counts.sum():,.0f}"


def _legal_share(legal: pd.Series) -> str:
    if legal.isna().all():
        return "not known"
    partly = f", known for {legal.count():,} of {len(legal):,} moves" if legal.hasnans else ""
    return f"median {legal.median():.1%}, from {legal.min():.1%} to {legal.max():.1%}{partly}"


def differences(played: PlayedExperiments, resized: Sequence[str] = ()) -> list[str]:
    """How play differs from the paper's, and from what was asked for. `resized` names counts that are not its."""
    replies, usages = played.replies, by_model(played).values()
    others = replies.loc[replies["served_model"] != paper.MODEL, "model"].unique().tolist()
    notes = paper.differences_from_paper(played.design, others, any(usage.constrained for usage in usages), resized)
    notes += notes_on_old_settings(played.states, clients_for(played.states))
    for usage in usages:
        if usage.dropped:
            notes.append(f"Settings that the server refused, and that were dropped: {usage.dropped}.")
        if unset := ", ".join(names[0] for names in _SAMPLERS if names[0] in usage.ignored):
            notes.append(f"Samplers that no request can set on this server, and that may delete rare moves: {unset}.")
        if usage.endpoint == PYTHON:
            notes.append("A Python object played, and what it sent to any model is not recorded.")
    return list(dict.fromkeys(notes))
