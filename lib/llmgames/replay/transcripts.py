"""What was sent and replied: the stored replies, the prompt of any one, and a match as a conversation."""

import html
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any

import pandas as pd

from llmgames import store
from llmgames.asks.ask import Ask, MessagesAsk
from llmgames.asks.identity import Draw, digest_after_exchange, digest_after_message, digest_after_question
from llmgames.asks.reader import follow_up_messages
from llmgames.asks.replies import without_template_thinking
from llmgames.errors import StudyError, whole_number
from llmgames.experiments.experiment import Experiment, as_design
from llmgames.experiments.procedures import as_sent
from llmgames.experiments.prompter import Prompter, seat_prompt_of
from llmgames.experiments.rehearsal import Lineup, Rehearsal
from llmgames.models.completions import Message, Row
from llmgames.replay.states import ExperimentState, replay
from llmgames.store import Files, files_under, read_with_copies

_COLUMNS = ["condition", "match", "round", "seat", "role", "text"]
HEADINGS = {
    "system": "system prompt",
    "developer": "system prompt",
    "user": "is sent",
    "remembered": "is sent, as its own earlier reply",
    "restart": "does not go on from its last reply",
    "reasoning": "thinks",
    "assistant": "replies",
    "bot": "is a bot, and answers",
    "stopped": "the preview stops here",
}
_MOST_REHEARSED, _ENOUGH_ASKS = 20, 2_000  # for one preview
_LONGEST_REPEATED = 20_000  # characters of a prompt. The paper's hundredth round has about half as many
_AS_BEFORE = "[as in this seat's last prompt, and then]"
# Okabe and Ito's. Only the edge and a faint tint have colour, so that the text suits a light theme and a dark one.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
_Said = tuple[int, int, str, str]  # round, seat, role and text

_FIRST_COLUMNS = ["model", "prompt", "match", "round", "seat", "reply", "move", "step", "attempt"]


class Transcript(pd.DataFrame):
    """A table that a notebook shows as a conversation, for as long as it keeps its columns."""

    @property
    def _constructor(self) -> Any:
        return Transcript

    def _repr_html_(self) -> str | None:
        if list(self) != _COLUMNS or self.empty:
            return super()._repr_html_()
        parts, place = [], None
        for condition, match, number, seat, role, text in self.itertuples(index=False):
            if place != (place := (condition, match, number)):
                parts.append(f"<p><b>{_escaped(f'Round {number} of match {match}')}</b> {_escaped(condition)}</p>")
            parts.append(_bubble(seat, role, text))
        return f'<div style="max-width:60em">{"".join(parts)}</div>'


def _bubble(seat: int, role: str, text: str) -> str:
    """A report's page drops the style, and has its own for the two data attributes."""
    shade, own = (seat - 1) % len(_COLOURS), role in ("assistant", "reasoning", "bot")
    colour = _COLOURS[shade]
    box = f"margin:.4em 0 .4em {2 * own}em;padding:.3em .7em;border-left:4px solid {colour}"
    words = "white-space:pre-wrap;overflow-wrap:anywhere;word-break:normal;margin:0;padding:0;background:none"
    return (
        f'<div data-colour="{shade}" data-own="{own:d}" style="{box};background:{colour}{"30" if own else "0c"}">'
        f"<small><b>Seat {seat}</b> "
        f'{_escaped(HEADINGS.get(role, role))}</small><pre style="{words}">\n{html.escape(str(text))}</pre></div>'
    )


def _escaped(text: object) -> str:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    return html.escape(str(text)).replace("$", "<span>$</span>")


def preview(design: Experiment | Sequence[Experiment]) -> Transcript:
    """Show the first match of each experiment, with invented answers that are marked "[stand-in]". Nothing is sent.

    Invented answers may end a match early, so this is the longest of several rehearsals. If the game's function fails
    on invented text, a last row with the role "stopped" says where and why.

    Parameters
    ----------
    design : Experiment or list of Experiment
        Of any kind of game.

    Returns
    -------
    DataFrame
        As `lg.transcript` gives. A notebook shows it as a conversation.

    Examples
    --------
    >>> lg.preview(lg.Experiment("pd", [model, "grim"], "PD1"))["role"].tolist()
    ['user', 'assistant', 'bot']
    """
    rows = []
    for experiment in as_design(design):
        _, asks, stopped = _longest_rehearsal(experiment)
        said = list(_shortened(experiment, _said(experiment, asks, invented=True)))
        if stopped:
            said.append((asks[-1].round, asks[-1].seat, "stopped", stopped))
        rows += [(experiment.title, 1, *message) for message in said]
    return Transcript(rows, columns=_COLUMNS)


def _longest_rehearsal(experiment: Experiment) -> Rehearsal:
    lineup, tried = Lineup(experiment), []
    lineup.check()
    for seed in range(1 if experiment.matrix is not None else _MOST_REHEARSED):
        tried.append(lineup.rehearse(experiment.match_numbers[0], seed))
        if sum(len(rehearsal.asks) for rehearsal in tried) > _ENOUGH_ASKS:
            break
    return max(tried, key=lambda rehearsal: len(rehearsal.asks))


def transcript(design: Experiment | Sequence[Experiment], root: str | Path | None = None, match: int = 1) -> Transcript:
    """Show what was really sent and replied in one match of each experiment, follow-up questions included.

    Parameters
    ----------
    design : Experiment or list of Experiment
        Of any kind of game, and played at least in part.
    root : str or Path, optional
        The study's folder.
    match : int
        Which match, from 1.

    Returns
    -------
    DataFrame
        A row for each message when it is first sent, with the columns `condition match round seat role text`. A
        notebook shows it as a conversation. The `role` is "system" or "user" for what is sent, "reasoning" or
        "assistant" for what a model wrote, and "bot" for a bot's answer. It is "remembered" for what a model is sent
        as its own earlier reply, where that is not what it wrote: a bare answer, or a scripted turn. It is
        "restart" before a list of messages that does not go on from the seat's last reply, and the text says what the
        list keeps. A conversation is not repeated, and a matrix game's prompt is shown whole. But once a plain prompt
        and its history pass 20,000 characters, the next shows only what it adds. `lg.rebuild_prompt` gives all of it.

    Examples
    --------
    >>> design = [lg.Experiment("pd", [model, "always-defect"], "PD1")]
    >>> moves = lg.play_all(design)
    >>> lg.transcript(design)["text"].tolist()[1:]
    ['C', 'D']
    """
    match = whole_number("match", match)
    states = [state for state in replay(design, root) if match <= len(state.matches)]
    begun = [state for state in states if any(line.replies for line in state.matches[match - 1].lines)]
    if not begun:
        raise StudyError(f"No model's reply in match {match} of this design is stored. Play it, or use lg.preview.")
    rows = []
    for state in begun:
        said = _said(state.experiment, state.asks_of(state.matches[match - 1]))
        rows += [(state.experiment.title, match, *message) for message in _shortened(state.experiment, said)]
    return Transcript(rows, columns=_COLUMNS)


def transcript_of(state: ExperimentState, match: int, rounds: range) -> Transcript:
    """Some `rounds` of a replayed experiment's first, second or later `match`, with every prompt whole."""
    said = _said(state.experiment, state.asks_of(state.matches[match - 1]), rounds)
    return Transcript([(state.experiment.title, match, *message) for message in said], columns=_COLUMNS)


def _said(
    experiment: Experiment, asks: list[Ask], rounds: range | None = None, invented: bool = False
) -> Iterator[_Said]:
    """Each message of these asks when it is first sent, and each reply. `invented` ones are a rehearsal's."""
    systems = {seat: model.system for seat, model in experiment.models.items()}
    sent: set[object] = set()
    latest: dict[int, Ask] = {}  # by seat
    wrote: dict[int, str] = {}  # by seat, the first reply to that ask
    for ask in asks:
        shown = rounds is None or ask.round in rounds
        if ask.seat not in experiment.models:
            if shown and ask.answer:
                yield ask.round, ask.seat, "bot", ask.answer.reply
            continue
        if not (replies := [{"reply": ask.answer.reply}] if invented and ask.answer else ask.replies):
            continue
        # A matrix game's prompt is slow to write, and does not depend on what was shown.
        messages = ask.new_messages(sent) if shown or experiment.matrix is None else []
        last_ask, latest[ask.seat] = latest.get(ask.seat), ask
        earlier, wrote[ask.seat] = wrote.get(ask.seat), replies[0]["reply"]
        if not shown:
            continue
        if system := systems.pop(ask.seat, None):
            yield ask.round, ask.seat, "system", system
        if last_ask and isinstance(ask, MessagesAsk) and (kept := _restart(ask, last_ask, messages)):
            yield ask.round, ask.seat, "restart", kept
            earlier = None  # so that a reply which the list does send is shown
        for attempt, row in enumerate(replies):
            if attempt:
                messages = follow_up_messages(replies[attempt - 1 : attempt + 1]) or messages[-1:]
                earlier = replies[attempt - 1]["reply"]
            yield from ((ask.round, ask.seat, *message) for message in _as_rows(messages, earlier))
            if row.get("reasoning"):
                yield ask.round, ask.seat, "reasoning", row["reasoning"]
            yield ask.round, ask.seat, "assistant", row["reply"] + " [stand-in]" * invented


def _restart(ask: MessagesAsk, last_ask: Ask, new: list[Message]) -> str | None:
    """In words, what a list sends before its `new` messages. None if it goes on from the seat's last ask and reply."""
    kept = next(islice(ask.last.backwards(), len(new), None), None)
    if kept is None:
        return "It is sent only what follows."
    if isinstance(last_ask, MessagesAsk) and kept is last_ask.last and new[0]["role"] == "assistant":
        return None
    count = "message" if kept.length == 1 else f"{kept.length} messages"
    ending = shorten(kept.message["content"][:200], 80, placeholder="…")
    return f"It is sent only the first {count} of an earlier request, as far as “{ending}”, and then what follows."


def _shortened(experiment: Experiment, said: Iterable[_Said]) -> Iterator[_Said]:
    """Cut each matrix game's prompt that extends a long one down to what it adds. Whole, they grow as a square."""
    long_prompts: dict[int, str] = {}  # the latest of each seat
    for round_number, seat, role, text in said:
        if role == "user" and seat in experiment.seat_prompts and len(text) > _LONGEST_REPEATED:
            before = long_prompts.get(seat)
            long_prompts[seat] = text.removesuffix("]")  # the paper's history grows inside its last bracket
            if before and text.startswith(before):
                text = _AS_BEFORE + text.removeprefix(before)
        yield round_number, seat, role, text


def _as_rows(messages: list[Message], reply: str | None) -> Iterator[tuple[str, str]]:
    """The role and text of each message, but for one that only repeats the `reply` that was just shown."""
    for message in messages:
        if message["role"] != "assistant":
            yield message["role"], message["content"]
        elif message["content"] != reply:
            yield "remembered", message["content"]


def responses(root: str | Path | None = None, design: Sequence[Experiment] | None = None) -> pd.DataFrame:
    """List the stored replies.

    Parameters
    ----------
    root : str or Path, optional
        The study's folder. By default the working folder, or from notebooks/ the one above.
    design : list of Experiment, optional
        Give only the replies that these use, with their `condition`.

    Returns
    -------
    DataFrame
        A row for each reply, with the raw text in `reply` and what was first read from it in `move`.

    Examples
    --------
    >>> moves = lg.play("pd", [model, "grim"], "PD1", rounds=2)
    >>> lg.responses()["reply"].tolist()
    ['C', 'C']
    """
    if design is not None:
        return replies_of(replay(design, root))
    files = files_under(store.find_root(root))
    keys = {key for stems in files.values() for key in stems}
    return _frame([row for key in sorted(keys) for row in sorted(_stored(files, key), key=Draw.of)])


def replies_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    """The replies that some replayed experiments used."""
    own = [sorted(state.replies(), key=Draw.of) for state in states]
    conditions = [state.experiment.title for state, rows in zip(states, own, strict=True) for _ in rows]
    return _frame([row for rows in own for row in rows]).assign(condition=pd.array(conditions, "str"))


def rebuild_prompt(reply: pd.Series, root: str | Path | None = None, *, messages: bool = False) -> Any:
    """Write again the exact prompt that drew a stored reply. It does not need the game's function.

    Parameters
    ----------
    reply : Series
        One row of `lg.responses`.
    root : str or Path, optional
        The study's folder that it came from.
    messages : bool
        Give the whole list of messages, the system prompt and any conversation included.

    Returns
    -------
    str or list of dict
        The text of the last message that the model was sent, or all the messages.

    Examples
    --------
    >>> moves = lg.play("pd", [model, "grim"], "Choose C or D.", identifier=False)
    >>> lg.rebuild_prompt(lg.responses().iloc[0]).splitlines()[0]
    'Choose C or D.'
    """
    if not isinstance(reply, pd.Series | dict) or "design" not in reply:
        raise StudyError("rebuild_prompt takes one row of the store, such as lg.responses().iloc[0].")
    if reply["endpoint"] == "bot":
        raise StudyError(f"{reply['model']} is a bot, and was sent no prompt.")
    this: Row = {"step": 1} | {name: None if pd.isna(value) else value for name, value in reply.items()}
    identity, seat = json.loads(this["design"]), int(this["seat"])
    # Even a first ask may share its start with another that was answered before it.
    alone = (this["round"], this["step"], this["attempt"]) == (1, 1, 1) and not this.get("past_before")
    stored = [] if alone else _stored(files_under(store.find_root(root)), this["key"])
    rows = sorted((row for row in stored if (row["match"], row["seat"]) == (this["match"], seat)), key=Draw.of)
    try:
        attempts = _attempts_up_to(this, rows)
        if "moves" in identity["game"]:
            sent = as_sent(_prompted(identity, this, rows), this)
        else:
            sent = _listed(this, rows) if this.get("messages") else _conversation(this, rows)
        sent += follow_up_messages(attempts)
    except KeyError:
        raise StudyError("This reply's match is not stored under this root. Pass the root that it came from.") from None
    if system := identity["players"][seat - 1].get("system"):
        sent.insert(0, {"role": "system", "content": system})
    return sent if messages else sent[-1]["content"]


def _attempts_up_to(reply: Row, rows: list[Row]) -> list[Row]:
    """A reply, after the earlier attempts at the same answer."""
    attempts = [reply]
    while (later := attempts[0])["attempt"] > 1:
        place = later["round"], later["step"], later["attempt"] - 1
        before = [row for row in rows if (row["round"], row["step"], row["attempt"]) == place]
        by_past = {digest_after_question(row["past"], later["question"]): row for row in before}
        attempts.insert(0, (by_past | {row["past"]: row for row in before})[later["past"]])
    return attempts


def _conversation(reply: Row, rows: list[Row]) -> list[Message]:
    """An ask in a seat's conversation keeps its new text, and a digest of the conversation before it."""
    exchanges = {
        digest_after_exchange(row["past_before"], row["text"], said): (row, said)
        for row in rows
        if row["text"] is not None
        for said in (
            row["move"],
            row["reply"],
            without_template_thinking(row["reply"]),
        )  # a seat remembers its answer or its reply
    }
    newest_first = [{"role": "user", "content": reply["text"]}]
    while reply["past_before"]:
        reply, said = exchanges[reply["past_before"]]
        newest_first += [{"role": "assistant", "content": said}, {"role": "user", "content": reply["text"]}]
    return newest_first[::-1]


def _listed(reply: Row, rows: list[Row]) -> list[Message]:
    """A list of messages keeps a digest of the start that it shares with an earlier one, and the messages after it."""
    earlier: dict[str, tuple[str, Message]] = {}
    for row in rows:
        before = row["past_before"]
        for message in json.loads(row["messages"] or "[]"):
            after = digest_after_message(before, message["role"], message["content"])
            earlier[after], before = (before, message), after
    newest_first, before = json.loads(reply["messages"])[::-1], reply["past_before"]
    while before:
        before, message = earlier[before]
        newest_first.append(message)
    return newest_first[::-1]


def _prompted(identity: dict[str, Any], reply: Row, rows: list[Row]) -> list[Message]:
    """Each draw of a matrix game keeps the last round's moves, and a digest of the rounds before."""
    by_past = {row["past"]: row for row in rows}
    rounds, pasts = [], [reply["past"]]
    while len(pasts) < reply["round"]:
        rounds.append(json.loads(by_past[pasts[-1]]["last_round"]))
        pasts.append(by_past[pasts[-1]]["past_before"])
    on_course, step = set(pasts), int(reply["step"])
    said: dict[int, dict[int, str]] = {}  # a step's last attempt is the one that was passed on
    for row in (row for row in rows if row["past"] in on_course):
        said.setdefault(row["round"], {})[row["step"]] = row["reply"]
    steps = {number: [*replies.values()] for number, replies in said.items()}
    steps[reply["round"]] = [said[reply["round"]][earlier] for earlier in range(1, step)]
    prompter = Prompter(seat_prompt_of(identity, int(reply["seat"])), int(reply["match"]), bool(reply.get("told_seat")))
    return prompter.messages(rounds[::-1], steps, step)


def _stored(files: Files, key: str) -> Iterable[Row]:
    """A reply that is in both folders counts once, and two replies to one draw both count. Copies add their matches."""
    firsts = [stems[key][0] for stems in files.values() if key in stems]
    if not firsts:
        return []
    stem = min(reversed(firsts), key=lambda stem: (not stem.endswith(key), len(stem)))
    rows = [row for folder in files for row in store.read(folder, stem).values()]
    if any(copy != stem for stems in files.values() for copy in stems.get(key, [])):
        rows += read_with_copies(files, stem, key)[1]
    return {(Draw.of(row), row["time"]): row for row in rows}.values()


def _frame(rows: Sequence[Row]) -> pd.DataFrame:
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *store.SCHEMA.names]))
    return store.as_table(rows).select(columns).to_pandas()
