"""A study's methods, from its design and its stored replies: paragraphs for a paper, and tables of what was run."""

import json
import platform
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from textwrap import shorten
from typing import Any, NamedTuple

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
from llmgames.study.played import FORCED_BELOW, PlayedExperiments, short_title

_PACKAGES = ("llmgames", "langchain-openai", "xllamacpp", "pandas", "numpy", "scipy", "statsmodels", "matplotlib")
_GAMES = {"rps": "Rock-Paper-Scissors", "pd": "the Prisoner’s Dilemma"}
_HISTORIES = {
    "paper": "every earlier round with its payoffs",
    "compact": "only the moves of every earlier round",
    "none": "no earlier round",
}
_MOST_GAMES_LISTED = 4  # more are left to the table of conditions
_NOT_SENT = {"precision", "gpu", "refused", "signature"}  # stored among the settings, and reported apart
_TECHNICAL_SETTINGS = {"grammar", "seed", "logprobs", "top_logprobs", "chat_template_kwargs", "slots"}  # not in prose
# Each entry is one sampler, under the names that servers give it.
_SAMPLERS = [("temperature",), ("top_p",), ("top_k",), ("min_p",), ("repeat_penalty", "repetition_penalty")]


def paragraphs(played: PlayedExperiments, statistics: Iterable[str] = ()) -> list[str]:
    """Write a paragraph on the design, one on each model, and one on the analysis.

    `statistics` holds the sentences that name the methods of the intervals.
    """
    texts = []
    if played.states:
        design = played.design
        summary = _summary(played)
        sentences = [*_on_size(design, summary), *_on_payoffs(design), *_on_prompts(design), *_on_lost_play(summary)]
        texts.append(" ".join(sentences))
        texts += [" ".join(_on_model(name, usage)) for name, usage in _usage_by_model(played).items()]
    texts.append(" ".join([f"We used llmgames {version('llmgames')}.", *statistics]))
    return texts


def conditions(played: PlayedExperiments) -> pd.DataFrame:
    """Tabulate the conditions as text. A column is left out if it is empty, or if the paragraphs say it for all."""
    design = played.design
    if not design:
        return pd.DataFrame()
    many_games = len({experiment.matrix for experiment in design}) > _MOST_GAMES_LISTED
    rows = []
    for experiment, summary in zip(design, _summary(played).itertuples(), strict=True):
        game = experiment.matrix
        legal = "" if pd.isna(summary.legal) else percent(summary.legal)
        rows.append(
            {
                "Condition": summary.title,
                "Game": experiment.game_name,
                "Payoffs": _payoff_matrices(game) if many_games and game and game.payoffs else "",
                "Players": _players(experiment.player_names),
                "Prompt": experiment.prompt_name or "",
                "History": _history(experiment),
                "Identifier": {True: "yes", False: "no", None: ""}[experiment.identity.get("identifier")],
                "Seed": str(experiment.seed),
                "Matches": f"{summary.matches:,}",
                "Rounds": f"up to {experiment.rounds:,}" if summary.ended_early else f"{experiment.rounds:,}",
                "Void rounds": f"{summary.void:,} of {summary.rounds:,}",
                "On legal moves": f"{legal}, forced" if summary.forced else legal,
            }
        )
    table = pd.DataFrame(rows)
    said_for_all = [name for name in ("Game", "History", "Identifier", "Seed") if table[name].nunique() == 1]
    has_no_bots = all(len(experiment.models) == len(experiment.players) for experiment in design)
    if has_no_bots and len(set(played.models)) == 1:
        said_for_all.append("Players")
    return table.loc[:, table.ne("").any()].drop(columns=said_for_all, errors="ignore")


def what_was_run(played: PlayedExperiments) -> pd.DataFrame:
    """Tabulate the models' settings, replies and costs, with a row for each fact and a column for each model."""
    facts = {name: _facts(usage, played.details) for name, usage in _usage_by_model(played).items()}
    return pd.DataFrame(facts).rename_axis("Model")


def differences(played: PlayedExperiments, resized: Sequence[str] = ()) -> list[str]:
    """List how play differs from the paper's, and from what was asked for.

    `resized` has a note on each count that is not the paper's.
    """
    replies = played.replies
    usages = _usage_by_model(played).values()
    other_models = replies.loc[replies["served_model"] != paper.MODEL, "model"].unique().tolist()
    was_constrained = any(usage.constrained for usage in usages)
    notes = paper.differences_from_paper(played.design, other_models, was_constrained, resized)
    notes += notes_on_old_settings(played.states, clients_for(played.states))
    for usage in usages:
        if usage.refused:
            notes.append(f"Settings that the server refused, and that were dropped: {usage.refused}.")
        if fixed := ", ".join(names[0] for names in _SAMPLERS if names[0] in usage.ignored):
            notes.append(f"Samplers that no request can set on this server, and that may delete rare moves: {fixed}.")
        if usage.endpoint == PYTHON:
            notes.append("A Python object played, and what it sent to any model is not recorded.")
    return list(dict.fromkeys(notes))


def versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that can change a result."""
    return {"Python": platform.python_version()} | {package: version(package) for package in _PACKAGES}


# How each model was asked


class ModelUsage:
    """How one model was asked, as its stored `replies` show. Most attributes are text, ready for a report."""

    def __init__(self, replies: pd.DataFrame) -> None:
        self.replies = replies
        self.endpoint = replies["endpoint"].iloc[0]
        self.is_local = replies["model"].iloc[0].startswith(LOCAL)
        self.served_as = ", ".join(replies["served_model"].dropna().unique())
        first_and_last_day = replies["time"].agg(["min", "max"]).str[:10]
        self.dates = " to ".join(first_and_last_day.unique())

        is_follow_up = replies["question"].notna()
        self.followed_up = len(replies[is_follow_up].drop_duplicates(["key", "match", "round", "seat", "ask"]))
        redrawn = replies[(replies["attempt"] > 1) & ~is_follow_up]
        self.redrawn_unread = sum(redrawn["format"] < 3)  # formats 1 and 2 also drew again what they could not read
        self.redrawn_empty = len(redrawn) - self.redrawn_unread

        setups = _setups(replies)
        self.sent = _settings_sent(setups)
        self.refused = _settings_refused(setups)
        asked_for = [setup.identity | setup.identity.get("extra_body", {}) for setup in setups]
        self.token_caps = sorted({fields["max_tokens"] for fields in asked_for if fields.get("max_tokens")})
        self.constrained = sum(setup.draws for setup in setups if CONSTRAINTS & setup.settings.keys())
        self.system_prompts = _distinct((setup.identity.get("system") for setup in setups), " / ")
        variants = [sampling_variant(setup.identity, setup.settings) for setup in setups]
        self.precision = _distinct((variant.get("precision", "the GGUF file's") for variant in variants), " or ")
        self.gpu = _distinct((setup.settings.get("gpu", "not recorded") or "none" for setup in setups), " or ")

        self.ignored = _settings_ignored(self.endpoint, set(replies["fingerprint"].dropna()))
        heeded = self.sent.keys() - self.ignored
        unset_samplers = ", ".join(names[0] for names in _SAMPLERS if heeded.isdisjoint(names))
        self.left_to_server = None if self.endpoint == PYTHON else unset_samplers  # None if that is not known


class _Setup(NamedTuple):
    """The number of `draws` that one player made with the same settings."""

    identity: dict[str, Any]  # the player, as the design gives it
    settings: dict[str, Any]  # what its requests carried
    draws: int


def _usage_by_model(played: PlayedExperiments) -> dict[str, ModelUsage]:
    """Return each model's usage, by its name. A name that answered at two endpoints is two models."""
    groups = list(played.replies.groupby(["model", "endpoint"], sort=False))
    endpoint_counts = Counter(model for (model, _), _ in groups)
    usages = {}
    for (model, endpoint), replies in groups:
        name = f"{model} at {endpoint}" if endpoint_counts[model] > 1 else model
        usages[name] = ModelUsage(replies)
    return usages


def _setups(replies: pd.DataFrame) -> list[_Setup]:
    """Group a model's draws by their player and by their settings, apart from the seed."""
    draws = replies[~replies["reading"].eq(True)]  # a request that only reads has settings of its own
    unseeded = draws["settings"].str.replace(r'"seed": ?-?\d+', '"seed": "one per draw"', regex=True)
    counts = draws.groupby(["design", "seat", unseeded], sort=False).size()
    return [
        _Setup(json.loads(design)["players"][seat - 1], json.loads(settings), count)
        for (design, seat, settings), count in counts.items()
    ]


def _settings_sent(setups: list[_Setup]) -> dict[str, str]:
    """Return the values of each setting that was sent, such as {"temperature": "0.5 or 1.0"}."""
    values_by_name = defaultdict(list)
    for setup in setups:
        for name, value in setup.settings.items():
            values_by_name[name].append(value if isinstance(value, str) else json.dumps(value))
    sent = {}
    for name, values in values_by_name.items():
        distinct = dict.fromkeys(values)
        if name in ("grammar", "json_schema") and len(distinct) > 1:
            sent[name] = "for each set of legal answers"
        elif name not in _NOT_SENT:
            sent[name] = " or ".join(distinct)
    return sent


def _settings_refused(setups: list[_Setup]) -> str:
    """List the settings that were dropped since the server refused them, and for how many replies, if not for all."""
    counts: Counter[str] = Counter()
    for identity, settings, draws in setups:
        counts.update(dict.fromkeys(refused_fields(identity, settings), draws))
    total = sum(setup.draws for setup in setups)
    return ", ".join(name if count == total else f"{name} ({count:,} of the replies)" for name, count in counts.items())


def _settings_ignored(endpoint: str, fingerprints: set[str]) -> set[str]:
    """Return the settings that a server is known to accept and not to use."""
    return {
        name
        for service in SERVICES.values()
        if service["url"] == endpoint or service.get("fingerprint") in fingerprints
        for name in service.get("ignores", [])
    }


def _on_model(name: str, usage: ModelUsage) -> Iterator[str]:
    """Say how one model was asked, and how its replies were read."""
    replies = usage.replies
    served_as = usage.served_as.rpartition("@")[2]  # of a local model, its revision
    unsaid = _TECHNICAL_SETTINGS
    if usage.is_local:
        name = name.removeprefix(LOCAL).removesuffix(f":{ROUNDED}")
        where = f"ran in llama.cpp at the precision {usage.precision} (revision {served_as[:7]})"
        unsaid = unsaid | {"max_tokens", "json_schema"}  # ours only fit the legal answers
    else:
        where = "answered through Python" if usage.endpoint == PYTHON else f"answered at {usage.endpoint}"
        if served_as not in (name, ""):
            where += f" as {served_as}"
    yield f"{name} {where}, and gave {_counted(len(replies), 'reply', 'replies')} ({usage.dates})."
    yield "Each reply was a request of its own."

    if settings := [f"{key} {_brief(values)}" for key, values in usage.sent.items() if key not in unsaid]:
        yield f"Its settings were {joined(settings)}."
    if usage.is_local and usage.token_caps:
        yield f"Where we capped its replies, the cap was {' or '.join(map(str, usage.token_caps))} tokens."
    if usage.refused:
        yield f"The server refused {usage.refused}, which we therefore did not send."
    if usage.left_to_server:
        yield f"The server's defaults held for {usage.left_to_server}."
    if usage.system_prompts:
        yield f"The system prompt was “{_brief(usage.system_prompts)}”."
    if usage.constrained == len(replies):
        yield "A grammar or schema held every reply to the legal answers."
    elif usage.constrained:
        yield f"A grammar or schema held {usage.constrained:,} of the {len(replies):,} replies to the legal answers."

    if (replies.loc[replies["ask"].isna(), "step"] > 1).any():  # only a matrix game's replies name no ask
        yield "Where a prompt had several steps, the move was taken from the last."
    if stated := replies["weights"].count():
        yield f"For {_counted(stated, 'move')} the model stated probabilities, and llmgames made the draw from them."
    if usage.followed_up:
        yield f"For {_counted(usage.followed_up, 'answer')} that could not be read, we asked a follow-up question."
    if empty := usage.redrawn_empty:
        yield f"We drew {_counted(empty, 'empty reply', 'empty replies')} again."
    if unread := usage.redrawn_unread:
        yield f"We drew {_counted(unread, 'unread reply', 'unread replies')} again, which can bias the shares."


def _facts(usage: ModelUsage, details: pd.DataFrame) -> dict[str, str]:
    """Make one model's column of the table of what was run. A fact that is None does not apply, and has no row."""
    replies = usage.replies
    move_key = ["key", "match", "round", "seat"]
    moves = details.merge(replies[move_key]).drop_duplicates(move_key)
    rounds = moves.drop_duplicates(["key", "match", "round"])
    facts = {
        "Endpoint": usage.endpoint,
        "Served as": usage.served_as or "not reported",
        "Precision": usage.precision if usage.is_local else None,
        "GPU": usage.gpu if usage.is_local else None,
        "Settings sent": "; ".join(f"{name} {values}" for name, values in usage.sent.items()) or "none",
        "Left to the server": "not known" if usage.left_to_server is None else usage.left_to_server or "no sampler",
        "System prompt": usage.system_prompts or "none sent",
        "Dates (UTC)": usage.dates,
        "Replies": f"{len(replies):,}",
        "Moves that needed a follow-up question": f"{usage.followed_up:,}",
        "Empty replies drawn again": f"{usage.redrawn_empty:,}",
        "Unread replies drawn again": f"{usage.redrawn_unread:,}" if usage.redrawn_unread else None,
        "Repeated response ids": f"{repeated_ids(replies['response_id']):,}",
        "Void rounds": f"{rounds['void'].sum():,} of {len(rounds):,}",
        "Probability on legal moves": _median_and_range(moves["legal"]),
        "Prompt tokens": _total(replies["prompt_tokens"]),
        "Cached tokens": _total(replies["cached_tokens"]),
        "Reply tokens": _total(replies["completion_tokens"]),
        "Cost": "unknown" if replies["cost"].hasnans else f"${replies['cost'].sum():,.4f}",
        "Refused, and dropped": usage.refused or None,
    }
    return {name: text for name, text in facts.items() if text is not None}


def _total(tokens: pd.Series) -> str:
    if not tokens.count():
        return "not reported"
    return f"at least {tokens.sum():,.0f}" if tokens.hasnans else f"{tokens.sum():,.0f}"


def _median_and_range(legal: pd.Series) -> str:
    if not legal.count():
        return "not known"
    coverage = f", known for {legal.count():,} of {len(legal):,} moves" if legal.hasnans else ""
    return f"median {legal.median():.1%}, from {legal.min():.1%} to {legal.max():.1%}{coverage}"


# The design


def _summary(played: PlayedExperiments) -> pd.DataFrame:
    """Count each experiment's matches, rounds and void rounds, and find its median probability on legal moves."""
    rounds = played.details.query("seat == 1").groupby("experiment")
    summary = rounds.agg(matches=("match", "nunique"), rounds=("void", "size"), void=("void", "sum"))
    summary["title"] = [short_title(experiment) for experiment in played.design]
    summary["length"] = [experiment.rounds for experiment in played.design]
    summary["ended_early"] = summary["rounds"] < summary["matches"] * summary["length"]

    moves = played.details.groupby("experiment")
    has_grammar = moves["has_grammar"].any()
    summary["legal"] = moves["legal"].median()
    summary["forced"] = has_grammar & (summary["legal"] < FORCED_BELOW)
    summary["unmeasured"] = has_grammar & summary["legal"].isna()
    return summary


def _on_size(design: Sequence[Experiment], summary: pd.DataFrame) -> Iterator[str]:
    """Say how much was played of which games, what any judge was asked, and the seeds."""
    games = summary.assign(
        game=[_game_name(experiment.game_name) for experiment in design],
        opponents=[_opponents(experiment) for experiment in design],
    )
    games = games[[not isinstance(experiment, Judging) for experiment in design]]
    parts = []
    for (opponents, length), group in games.groupby(["opponents", "length"], sort=False):
        matches = group["matches"].sum()
        if length == 1:
            size = _counted(matches, "one-shot game")
        else:
            up_to = "up to " if group["ended_early"].any() else ""
            size = f"{_counted(matches, 'match', 'matches')} of {up_to}{length:,} rounds"
        names = group["game"].unique()
        which = joined(names) if len(names) <= _MOST_GAMES_LISTED else f"{len(names)} games"
        parts.append(f"{size} of {which} {opponents}")
    if parts:
        yield f"We played {_counted(len(games), 'condition')}: {'; '.join(parts)}."

    for experiment in design:
        if isinstance(experiment, Judging):
            texts = _counted(experiment.matches, "text")
            yield f"{experiment.player_names[0]} judged {texts}, asked of each: “{_brief(experiment.question)}”"

    seeds = sorted({experiment.seed for experiment in design})
    yield f"The seed was {seeds[0]}." if len(seeds) == 1 else f"The seeds were {joined(map(str, seeds))}."


def _on_payoffs(design: Sequence[Experiment]) -> Iterator[str]:
    """Give the payoffs of each matrix game, unless there are many."""
    games = dict.fromkeys(experiment.matrix for experiment in design)
    if len(games) > _MOST_GAMES_LISTED:
        yield "The table of conditions gives each game's payoffs."
        return
    for game in games:
        if game and game.payoffs:
            row = "seat 1's move" if game.payoffs2 else "the player's own move"
            yield (
                f"The payoffs of {_game_name(game.name)}, with a row for {row} in the order "
                f"{', '.join(game.moves)}, were {_payoff_matrices(game)}."
            )


def _on_prompts(design: Sequence[Experiment]) -> Iterator[str]:
    """Say whose the prompts were, what history they gave, and whether they ended with an identifier."""
    design = [experiment for experiment in design if experiment.models]
    used = {name for experiment in design for name in experiment.prompt_names}
    from_paper = [name for name in PAPER_PROMPTS if name in used]
    rebuilt = [name for name in from_paper if "reconstructed" in PAPER_PROMPTS[name]]
    printed = [name for name in from_paper if name not in rebuilt]
    if printed:
        yield f"We took the {_prompts(printed)} from Vidler and Walsh (2025)."
    if rebuilt:
        source = "their" if printed else "Vidler and Walsh's (2025)"
        yield f"We rebuilt the {_prompts(rebuilt)} from {source} description."
    if from_paper and used - {*from_paper, None}:
        yield "The other prompts were our own."

    histories = dict.fromkeys(map(_history, design))
    if forms := [_HISTORIES.get(name, f"the last {name.removeprefix('last-')} rounds") for name in histories if name]:
        yield f"In repeated play, the prompt gave {', or '.join(forms)}."

    identifiers = [experiment.identity.get("identifier") for experiment in design]  # None where there can be none
    if with_identifier := identifiers.count(True):
        one_shots = sum(experiment.rounds == 1 for experiment in design)
        which = "Each" if with_identifier == one_shots else f"In {_counted(with_identifier, 'condition')}, each"
        yield f"{which} one-shot prompt ended with an identifier of ten random digits."
    elif False in identifiers:
        yield "One-shot prompts had no identifier."


def _on_lost_play(summary: pd.DataFrame) -> Iterator[str]:
    """Say how many rounds were void, and in how many conditions play was forced."""
    if void := summary["void"].sum():
        yield f"Of {_counted(summary['rounds'].sum(), 'round')}, {void:,} {'was' if void == 1 else 'were'} void."
        if len(summary) > 1:
            shares = summary["void"] / summary["rounds"]
            yield f"The condition that lost most, “{summary['title'][shares.idxmax()]}”, lost {percent(shares.max())}."
    else:
        yield "No round was void."
    if forced := summary["forced"].sum():
        yield (
            f"In {forced:,} of {_counted(len(summary), 'condition')} play was forced: the median probability that the "
            f"model put on legal answers was under {FORCED_BELOW:.0%}."
        )
    if unmeasured := summary["unmeasured"].sum():
        yield (
            f"In {_counted(unmeasured, 'condition')} it is not known how likely a legal answer was without the grammar."
        )


def _game_name(name: str) -> str:
    return _GAMES.get(name, f"“{name}”")


def _players(names: Sequence[str]) -> str:
    if len(names) > 1 and len(set(names)) == 1:
        return f"{names[0]} in each of {len(names)} seats"
    return " v ".join(names)


def _opponents(experiment: Experiment) -> str:
    """Say who met whom, such as "in self-play"."""
    seats = len(experiment.players)
    models = experiment.models.values()
    if not models:
        return "between bots"
    if len(models) < seats:
        return "against bots"
    if seats == 1:
        return "with one player"
    return "in self-play" if len(set(models)) == 1 else "between models"


def _payoff_matrices(game: Game) -> str:
    text = json.dumps(game.payoffs)
    if game.payoffs2:
        text += f" for seat 1 and {json.dumps(game.payoffs2)} for seat 2"
    return re.sub(r"\.0\b", "", text)  # 3.0 is written as 3


def _history(experiment: Experiment) -> str:
    """Name the form of history that llmgames wrote into the prompt, if any. A template or a function writes its own."""
    has_plain_prompt = experiment.models and isinstance(experiment.identity.get("prompt"), str)
    return experiment.history if has_plain_prompt and experiment.rounds > 1 else ""


# Wording


def _counted(count: int, noun: str, plural: str = "") -> str:
    """Write a count with its noun, such as "1 round" or "2,000 rounds"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def _prompts(names: Sequence[str]) -> str:
    return f"prompts {joined(names)}" if len(names) > 1 else f"prompt {names[0]}"


def _distinct(texts: Iterable[str | None], separator: str) -> str:
    """Join the different texts in alphabetical order, leaving out any that is empty."""
    return separator.join(sorted({text for text in texts if text}))


def _brief(text: str) -> str:
    return shorten(text, 200, placeholder=" …")
