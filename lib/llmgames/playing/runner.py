"""Play a design: replay what the store holds, ask the models for the rest, and return the moves table.

If some of a design's replies are stored, the same model's new requests get the settings that those had, so that its
conditions stay comparable.
"""

import builtins
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from llmgames.errors import StudyError, non_negative, unknown, whole_number
from llmgames.experiments.experiment import AnyPrompt, Experiment, Player
from llmgames.games import Game
from llmgames.models.client import Client, Connections, client_for
from llmgames.models.completions import BLOCKED
from llmgames.models.model import Model, sampling_variant
from llmgames.playing.budget import Command, Ledger, LimitReached, require_budget, require_consent
from llmgames.playing.estimates import Estimate, announce
from llmgames.playing.live import ConnectedModel, advice_on_unread, repeated_ids, unstored
from llmgames.playing.scheduler import Scheduler
from llmgames.replay.moves import moves_table
from llmgames.replay.states import ExperimentState, replay
from llmgames.store import find_root, reference_only

MOST_CONCURRENCY = 1000  # each request in flight has a thread and a connection
RESUME = "Every reply so far is stored: run the same command again to resume."

_SEAT_NOT_TOLD = "with no seat told which player of the history it is, where new studies tell it"


def play(
    game: str | Game | Callable[..., Any],
    players: Sequence[Player],
    prompt: AnyPrompt | Sequence[AnyPrompt] = None,
    *,
    root: str | Path | None = None,
    offline: bool = False,
    concurrency: int = 32,
    budget: float | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Make one experiment, play it, and return its moves table.

    Parameters
    ----------
    game : callable, Game or str
        A function of the match, an `lg.Game`, "rps" or "pd".
    players : list
        For each seat, an `lg.Model`, a bot's name or a bot's function.
    prompt : str, Prompt or list, optional
        For a matrix game: the name of one of the paper's prompts, your own text, or one for each seat.
    root, offline, concurrency, budget
        As in `lg.play_all`.
    **settings
        The other arguments of `lg.Experiment`, such as `rounds`, `matches` and `seed`.

    Returns
    -------
    DataFrame
        A row for each seat in each round.

    Examples
    --------
    >>> moves = lg.play("pd", [model, "tit-for-tat"], "PD1", rounds=3, matches=2)
    >>> len(moves)
    12
    """
    known = [field.name for field in fields(Experiment)]
    for name in settings:
        if name not in known:
            raise unknown("argument", name, [*known, "root", "offline", "concurrency", "budget"])
    return play_all([Experiment(game, players, prompt, **settings)], root, offline, concurrency, budget)


def play_all(
    design: Sequence[Experiment],
    root: str | Path | None = None,
    offline: bool = False,
    concurrency: int = 32,
    budget: float | None = None,
) -> pd.DataFrame:
    """Play some experiments, all at once, and return their moves table. Stored replies are not asked for again.

    Parameters
    ----------
    design : list of Experiment
        What to play.
    root : str or Path, optional
        The study's folder, under which replies are stored. By default the working folder, or from notebooks/ the
        one above.
    offline : bool
        Send nothing, and raise if the store lacks a reply.
    concurrency : int
        The most requests in flight to each server, up to 1,000.
    budget : float, optional
        The most dollars that all play under `root` may ever spend. With none, this call may spend $1.

    Returns
    -------
    DataFrame
        A row for each seat in each round.

    Examples
    --------
    >>> design = [lg.Experiment("pd", [model, bot], "PD1", rounds=3) for bot in ("grim", "always-defect")]
    >>> lg.play_all(design, concurrency=8)["condition"].nunique()
    2
    """
    return moves_table(play_to_end(design, find_root(root), offline, concurrency, budget))


def play_to_end(
    design: Sequence[Experiment], root: Path, offline: bool, concurrency: int, budget: float | None
) -> list[ExperimentState]:
    """Replay a design, and pay for the replies that the store lacks.

    In a notebook that `llmgames run` executes, that command's budget and `--offline` hold too.
    """
    concurrency = whole_number("concurrency", concurrency, most=MOST_CONCURRENCY)
    command = Command.current or Command(run="")
    budgets = [non_negative("budget", dollars) for dollars in (budget, command.budget) if dollars is not None]
    budget = min(budgets, default=None)

    states = replay(design, root)
    clients = clients_for(states)
    if offline or command.offline or reference_only():
        command.played += states  # even if unfinished, so that a command's estimate counts them
        for state in states:
            state.require_finished()
        return states

    for state in states:
        if state.finished and state.recording.journal.exists() and state.recording.open():
            state.recording.close()  # a crash came between the last reply and the journal's merging
    if unfinished := [state for state in states if not state.finished]:
        clients = {model: clients[model] for model in _models_needed(unfinished)}
        estimate = Estimate.of(states)
        require_budget(estimate.dollars, budget)
        for client in clients.values():
            client.check()
        _require_one_variant(states, clients)
        for sentence in notes_on_old_settings(states, clients):
            _say(f"{sentence} To start afresh, give every experiment of the design a new seed or sample.")
        if not command.covers(unfinished):
            announce(estimate, root, concurrency, budget)
            if budget is None:
                unpriced = estimate.unpriced()
                require_consent(unpriced.requests, unpriced.tokens)
        with command.spending_lock():
            ledger = Ledger(root, budget, clients.values())
            _play_live(unfinished, clients, ledger, concurrency, estimate.requests)
    command.played += states
    return states


def require_keys(states: Sequence[ExperimentState]) -> None:
    """Raise if a model that will be asked lacks its key, or has a setting that its service would ignore.

    A command checks this for all its notebooks before any of them plays.
    """
    for model in _models_needed(states):
        client_for(model).check()


def clients_for(states: Sequence[ExperimentState]) -> dict[Model, Client]:
    """Make a client for each model of a design, with the settings of its stored replies.

    Raises if those replies, or two models of one name, belong to different players.
    """
    models = dict.fromkeys(model for state in states for model in state.experiment.models.values())
    clients = {model: client_for(model) for model in models}
    first_of_name: dict[tuple[str, str], Client] = {}
    for model, client in clients.items():
        client.require_same_player(first_of_name.setdefault(model.name_and_endpoint, client))

    stored = [pair for state in states for pair in _latest_settings(state)]
    latest_of_name = {}
    for model, settings in stored:
        clients[model].adopt_stored_settings(model, settings)
        latest_of_name[model.name_and_endpoint] = model, settings
    # A model with no replies of its own follows its namesake at another temperature, so that the two are comparable.
    for model in clients.keys() - dict(stored):
        if namesake := latest_of_name.get(model.name_and_endpoint):
            clients[model].adopt_stored_settings(*namesake)
    return clients


def notes_on_old_settings(states: Sequence[ExperimentState], clients: dict[Model, Client]) -> list[str]:
    """Write a sentence for each of these clients' models that is not played as it would be in a new study."""
    not_told_seat = {model for state in states if not state.told_seat for model in state.experiment.models.values()}
    sentences = []
    for model, client in clients.items():
        differences = client.describe_old_settings()
        if model in not_told_seat:
            differences.append(_SEAT_NOT_TOLD)
        if differences:
            sentences.append(f"{model} is played as its stored replies were: {', and '.join(differences)}.")
    return list(dict.fromkeys(sentences))


def _latest_settings(state: ExperimentState) -> Iterator[tuple[Model, dict[str, Any]]]:
    """Yield each seat's model with the settings of its latest stored reply, if it has one.

    A follow-up that only asks what was chosen, which the column `reading` marks, has other settings and is left out.
    """
    rows = (row for row in state.recording.rows.values() if not row["reading"] and row["finish_reason"] != BLOCKED)
    latest = {row["seat"]: row["settings"] for row in rows}
    for seat, model in state.experiment.models.items():
        if seat in latest:
            yield model, json.loads(latest[seat] or "{}")


def _models_needed(states: Sequence[ExperimentState]) -> list[Model]:
    """List the models that may yet be asked, each once."""
    return list(dict.fromkeys(state.experiment.models[seat] for state in states for seat in state.seats_needed()))


def _require_one_variant(states: Sequence[ExperimentState], models: Collection[Model]) -> None:
    """Refuse to play more of a model that this design holds at two precisions, or with two kinds of sampler."""
    # For each model, the ways in which it was played, each with the title of an experiment that was played so.
    ways_played: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for state in states:
        for model, settings in _latest_settings(state):
            ways_played[model.name_and_endpoint].setdefault(_way_played(model, settings), state.experiment.title)
    for model in models:
        ways = [f"{way} in {title!r}" for way, title in ways_played[model.name_and_endpoint].items()]
        if len(ways) > 1:
            raise StudyError(
                f"{model} was played {' and '.join(ways)}, so its new replies cannot match all of this design. "
                "Play those as two designs, or give every experiment a new seed or sample."
            )


def _way_played(model: Model, settings: dict[str, Any]) -> str:
    """Put in words the precision or the samplers with which a stored reply was drawn."""
    variant = sampling_variant(model.identity, settings)
    if "precision" in variant:
        return f"at {variant['precision']}"
    return "with neutral samplers" if "neutral_samplers" in variant else "with the server's own samplers"


def _play_live(
    states: list[ExperimentState], clients: dict[Model, Client], ledger: Ledger, concurrency: int, requests: int
) -> None:
    """Pay for the replies that some unfinished experiments lack. The progress bar expects so many `requests`."""
    for state in states:
        state.lineup.check_bots()
    states[0].recording.check_writable()
    ledger.check_writable()
    players = {model: ConnectedModel(client, ledger) for model, client in clients.items()}
    with Connections(ledger.enter) as connections:
        for client in clients.values():
            client.connect(connections)
        for state in states:
            _check_before_play(state, players)
        # Plain text on stderr shows in a terminal and in JupyterLab alike, with no widget to install.
        bar = tqdm(total=requests, unit="move", mininterval=1, smoothing=0.05, ncols=80, disable=not requests)
        scheduler = Scheduler(players, ledger, concurrency, connections.stopping, bar.update)
        try:
            with bar:
                scheduler.run(states)
        except KeyboardInterrupt as interrupt:
            sentence = f"Stopped. {_what_is_kept(states, scheduler) or RESUME}"
            if hasattr(builtins, "get_ipython"):
                vars(interrupt)["_render_traceback_"] = lambda: [sentence]  # IPython shows this in place of frames
            else:
                _say(sentence)
            raise
        except (StudyError, LimitReached) as error:
            cause = ledger.why_stopped() if isinstance(error, LimitReached) else error
            raise StudyError(f"{cause} {_what_is_kept(states, scheduler)}".strip()) from None
    _point_out_odd_replies(states, players.values())


def _check_before_play(state: ExperimentState, players: dict[Model, ConnectedModel]) -> None:
    """Refuse other weights than gave the stored replies, and a matrix game whose last round cannot fit."""
    experiment = state.experiment
    seated = {seat: players[model] for seat, model in experiment.models.items() if model in players}
    for player in seated.values():
        player.resume(state)
    if experiment.matrix is None or not any(player.model.is_local for player in seated.values()):
        return
    last_asks = {ask.seat: ask for forecast in state.forecast_asks(words=1) for ask in forecast.asks}
    for seat, ask in last_asks.items():
        try:
            seated[seat].client.require_fits_context(ask.query())
        except StudyError as error:
            model = seated[seat].model
            raise StudyError(f"Round {ask.round} of {experiment.title!r} is too long for {model}: {error}") from None


def _what_is_kept(states: Sequence[ExperimentState], scheduler: Scheduler) -> str:
    """Tell the user, once play has stopped early, which paid replies are safe. Says nothing if there are none."""
    journals = {state.recording.journal for state in states}
    if held := sum(journal in journals for journal, _ in list(unstored)):
        return (
            f"Paid replies that could not be stored: {held:,}. They are lost when Python exits. "
            "Until then, the same call stores them and resumes. The others are stored."
        )
    if scheduler.unanswered:
        return f"Replies dropped in flight: {scheduler.unanswered:,}. The others are stored: run it again to resume."
    return RESUME if any(state.recording.rows for state in states) else ""


def _point_out_odd_replies(states: Sequence[ExperimentState], players: Collection[ConnectedModel]) -> None:
    """After play, tell the user of replies that may be cached, were refused by a filter, or held no answer."""
    replies = [row for state in states for row in state.replies()]
    if repeats := repeated_ids(row["response_id"] for row in replies):
        _say(
            f"{repeats:,} replies repeat another's id. If the server caches responses, they are not independent "
            "draws: turn that off, and choose a new seed."
        )
    if blocked := sum(row["finish_reason"] == BLOCKED for row in replies):
        _say(f"Prompts that the service's content filter refused, which have no answer: {blocked:,}.")
    unread = {player.model.name_and_endpoint: player.last_unread for player in players if player.last_unread}
    for row in unread.values():
        _say(
            "Some replies were not read as moves. Each took an extra request: a follow-up question, or a new draw if "
            f"it was empty. {advice_on_unread(row)}"
        )


def _say(sentence: str) -> None:
    print(sentence, file=sys.stderr)
