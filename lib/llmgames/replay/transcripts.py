"""What was sent and replied: a match as a conversation, the stored replies, and the prompt of any one."""

import html
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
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

HEADINGS = {  # by role, the words after "Seat 1"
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
_TRANSCRIPT_COLUMNS = ["condition", "match", "round", "seat", "role", "text"]
_FIRST_REPLY_COLUMNS = ["model", "prompt", "match", "round", "seat", "reply", "move", "step", "attempt"]
# A preview tries so many rehearsals, or fewer once they hold enough asks.
_MOST_REHEARSED = 20
_ENOUGH_ASKS = 2_000
_LONGEST_REPEATED = 20_000  # characters of a prompt. The paper's hundredth round has about half as many
_AS_BEFORE = "[as in this seat's last prompt, and then]"
# Okabe and Ito's. Only the edge and a faint tint have colour, so that the text suits a light theme and a dark one.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")

_Turn = tuple[int, int, str, str]  # the round, seat, role and text of one row of a transcript


# A match as a conversation


class Transcript(pd.DataFrame):
    """A table that a notebook shows as a conversation, for as long as it keeps its columns."""

    @property
    def _constructor(self) -> Any:
        return Transcript

    def _repr_html_(self) -> str | None:
        if list(self) != _TRANSCRIPT_COLUMNS or self.empty:
            return super()._repr_html_()
        parts = []
        for (condition, match, number), rows in groupby(self.itertuples(index=False), lambda row: row[:3]):
            parts.append(f"<p><b>{_escaped(f'Round {number} of match {match}')}</b> {_escaped(condition)}</p>")
            parts += [_bubble(row.seat, row.role, row.text) for row in rows]
        return f'<div style="max-width:60em">{"".join(parts)}</div>'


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

    Notes
    -----
    Like a transcript, it leaves out the messages that a list shares with an earlier one, such as its system prompt.

    Examples
    --------
    >>> lg.preview(lg.Experiment("pd", [model, "grim"], "PD1"))["role"].tolist()
    ['user', 'assistant', 'bot']
    """
    rows = []
    for experiment in as_design(design):
        _, asks, stopped = _longest_rehearsal(experiment)
        turns = list(_shorten_long_prompts(experiment, _turns(experiment, asks, invented=True)))
        if stopped:
            turns.append((asks[-1].round, asks[-1].seat, "stopped", stopped))
        rows += [(experiment.title, 1, *turn) for turn in turns]
    return Transcript(rows, columns=_TRANSCRIPT_COLUMNS)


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
    states = [state for state in replay(design, root, logged_match=match) if match <= len(state.matches)]
    begun = [state for state in states if any(line.replies for line in state.matches[match - 1].lines)]
    if not begun:
        raise StudyError(f"No model's reply in match {match} of this design is stored. Play it, or use lg.preview.")
    rows = []
    for state in begun:
        turns = _turns(state.experiment, state.asks_of(state.matches[match - 1]))
        rows += [(state.experiment.title, match, *turn) for turn in _shorten_long_prompts(state.experiment, turns)]
    return Transcript(rows, columns=_TRANSCRIPT_COLUMNS)


def transcript_of(state: ExperimentState, match: int, rounds: range) -> Transcript:
    """Show some `rounds` of a replayed experiment's `match`, counted from 1, with every prompt whole."""
    turns = _turns(state.experiment, state.asks_of(state.matches[match - 1]), rounds)
    return Transcript([(state.experiment.title, match, *turn) for turn in turns], columns=_TRANSCRIPT_COLUMNS)


def _longest_rehearsal(experiment: Experiment) -> Rehearsal:
    lineup = Lineup(experiment)
    lineup.check()
    rehearsals = []
    for seed in range(1 if experiment.matrix else _MOST_REHEARSED):
        rehearsals.append(lineup.rehearse(experiment.match_numbers[0], seed))
        if sum(len(rehearsal.asks) for rehearsal in rehearsals) > _ENOUGH_ASKS:
            break
    return max(rehearsals, key=lambda rehearsal: len(rehearsal.asks))


def _turns(
    experiment: Experiment, asks: list[Ask], rounds: range | None = None, *, invented: bool = False
) -> Iterator[_Turn]:
    """Yield each message of a match's asks when it is first sent, and each reply, in all rounds or in some `rounds`.

    `invented` says that the asks are a rehearsal's, and so have answers but no stored replies.
    """
    unshown_systems = {seat: model.system for seat, model in experiment.models.items()}
    sent: set[object] = set()
    latest: dict[int, tuple[Ask, str]] = {}  # by seat, its last ask and the first reply to that
    for ask in asks:
        is_shown = rounds is None or ask.round in rounds
        if ask.seat not in experiment.models:
            if is_shown and ask.answer:
                yield ask.round, ask.seat, "bot", ask.answer.reply
            continue
        attempts = [{"reply": ask.answer.reply}] if invented and ask.answer else ask.replies
        if not attempts:
            continue

        # Keep track of the rounds that are not shown, too. But a matrix game's prompt is slow to write, and does not
        # depend on what was sent before.
        messages = ask.new_messages(sent) if is_shown or not experiment.matrix else []
        last_ask, last_reply = latest.get(ask.seat, (None, None))
        latest[ask.seat] = ask, attempts[0]["reply"]
        if not is_shown:
            continue

        if system := unshown_systems.pop(ask.seat, None):
            yield ask.round, ask.seat, "system", system
        if restart := _describe_restart(ask, last_ask, messages):
            yield ask.round, ask.seat, "restart", restart
            last_reply = None  # so that a reply which the list does send is shown
        for role, text in _exchanges(messages, attempts, last_reply):
            mark = " [stand-in]" if invented and role == "assistant" else ""
            yield ask.round, ask.seat, role, text + mark


def _exchanges(messages: list[Message], attempts: Sequence[Row], last_reply: str | None) -> Iterator[tuple[str, str]]:
    """Yield the role and text of an ask's new `messages` and its reply, and then of each further attempt.

    A message that only repeats the `last_reply`, which was just shown, is left out.
    """
    for number, row in enumerate(attempts):
        if number:  # a follow-up question, or else the last message again
            messages = follow_up_messages([attempts[number - 1], row]) or messages[-1:]
        for message in messages:
            if message["role"] != "assistant":
                yield message["role"], message["content"]
            elif message["content"] != last_reply:
                yield "remembered", message["content"]
        if row.get("reasoning"):
            yield "reasoning", row["reasoning"]
        last_reply = row["reply"]
        yield "assistant", row["reply"]


def _describe_restart(ask: Ask, last_ask: Ask | None, new: list[Message]) -> str | None:
    """Say what a list sends before its `new` messages, or None if it goes on from the seat's last ask and reply."""
    if last_ask is None or not isinstance(ask, MessagesAsk):
        return None
    last_kept = next(islice(ask.last.backwards(), len(new), None), None)
    if last_kept is None:
        return "It is sent only what follows."
    if isinstance(last_ask, MessagesAsk) and last_kept is last_ask.last and new[0]["role"] == "assistant":
        return None
    count = "message" if last_kept.length == 1 else f"{last_kept.length} messages"
    ending = shorten(last_kept.message["content"][:200], 80, placeholder="…")
    return f"It is sent only the first {count} of an earlier request, as far as “{ending}”, and then what follows."


def _shorten_long_prompts(experiment: Experiment, turns: Iterable[_Turn]) -> Iterator[_Turn]:
    """Cut each matrix game's prompt that extends a long one down to what it adds. Whole, they grow as a square."""
    long_prompts: dict[int, str] = {}  # the latest of each seat
    for round_number, seat, role, text in turns:
        if role == "user" and seat in experiment.seat_prompts and len(text) > _LONGEST_REPEATED:
            before = long_prompts.get(seat)
            long_prompts[seat] = text.removesuffix("]")  # the paper's history grows inside its last bracket
            if before and text.startswith(before):
                text = _AS_BEFORE + text.removeprefix(before)
        yield round_number, seat, role, text


def _bubble(seat: int, role: str, text: str) -> str:
    """Write one turn in HTML. A report's page drops the style, and has its own for the two data attributes."""
    shade = (seat - 1) % len(_COLOURS)
    colour = _COLOURS[shade]
    is_own = role in ("assistant", "reasoning", "bot")
    indent, opacity = (2, "30") if is_own else (0, "0c")
    box = f"margin:.4em 0 .4em {indent}em;padding:.3em .7em;border-left:4px solid {colour};background:{colour}{opacity}"
    words = "white-space:pre-wrap;overflow-wrap:anywhere;word-break:normal;margin:0;padding:0;background:none"
    return (
        f'<div data-colour="{shade}" data-own="{is_own:d}" style="{box}">'
        f"<small><b>Seat {seat}</b> {_escaped(HEADINGS.get(role, role))}</small>"
        f'<pre style="{words}">\n{html.escape(str(text))}</pre></div>'
    )


def _escaped(text: object) -> str:
    # JupyterLab typesets what stands between two dollar signs, unless they are in different elements.
    return html.escape(str(text)).replace("$", "<span>$</span>")


# The stored replies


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
    files = store.files_under(store.find_root(root))
    keys = {key for stems in files.values() for key in stems}
    return _replies_table([row for key in sorted(keys) for row in store.every_reply(files, key)])


def replies_of(states: Sequence[ExperimentState]) -> pd.DataFrame:
    """List the replies that some replayed experiments used, each with its `condition`."""
    rows, conditions = [], []
    for state in states:
        replies = sorted(state.replies(), key=Draw.of)
        rows += replies
        conditions += [state.experiment.title] * len(replies)
    return _replies_table(rows).assign(condition=pd.array(conditions, "str"))


def _replies_table(rows: Sequence[Row]) -> pd.DataFrame:
    columns = list(dict.fromkeys([*_FIRST_REPLY_COLUMNS, *store.SCHEMA.names]))
    return store.as_table(rows).select(columns).to_pandas()


# The prompt of a stored reply. A row keeps only what is new in its prompt, and a digest that leads to an earlier row.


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
    row: Row = {"step": 1} | {name: None if pd.isna(value) else value for name, value in reply.items()}
    identity = json.loads(row["design"])
    seat_rows = _rows_of_seat(row, root)
    try:
        if "moves" in identity["game"]:
            sent = as_sent(_rebuild_matrix_prompt(identity, row, seat_rows), row)
        elif row.get("messages"):
            sent = _rebuild_message_list(row, seat_rows)
        else:
            sent = _rebuild_conversation(row, seat_rows)
        sent += follow_up_messages(_attempts_up_to(row, seat_rows))
    except KeyError:
        raise StudyError("This reply's match is not stored under this root. Pass the root that it came from.") from None
    if system := identity["players"][int(row["seat"]) - 1].get("system"):
        sent.insert(0, {"role": "system", "content": system})
    return sent if messages else sent[-1]["content"]


def _rows_of_seat(reply: Row, root: str | Path | None) -> list[Row]:
    """Read the stored replies of this reply's seat and match, unless its prompt needs none of them."""
    is_first = reply["round"] == reply["step"] == reply["attempt"] == 1
    # Even a first ask may share its start with another that was answered before it.
    if is_first and not reply.get("past_before"):
        return []
    rows = store.every_reply(store.files_under(store.find_root(root)), reply["key"])
    return [row for row in rows if row["match"] == reply["match"] and row["seat"] == reply["seat"]]


def _rebuild_matrix_prompt(identity: dict[str, Any], reply: Row, rows: list[Row]) -> list[Message]:
    """Rebuild a matrix game's messages. Each draw keeps the last round's moves, and a digest of the rounds before."""
    by_past = {row["past"]: row for row in rows}
    past = reply["past"]
    pasts = {past}  # those on the way to this reply
    rounds = []  # the newest first
    for _ in range(int(reply["round"]) - 1):
        rounds.append(json.loads(by_past[past]["last_round"]))
        past = by_past[past]["past_before"]
        pasts.add(past)

    replies: dict[int, dict[int, str]] = defaultdict(dict)  # by round and step
    for row in rows:
        if row["past"] in pasts:
            replies[row["round"]][row["step"]] = row["reply"]  # a step's last attempt is the one that was passed on
    step = int(reply["step"])
    steps = {number: list(by_step.values()) for number, by_step in replies.items()}
    steps[reply["round"]] = [replies[reply["round"]][earlier] for earlier in range(1, step)]

    prompt = seat_prompt_of(identity, int(reply["seat"]))
    return Prompter(prompt, int(reply["match"]), bool(reply.get("told_seat"))).messages(rounds[::-1], steps, step)


def _rebuild_message_list(reply: Row, rows: list[Row]) -> list[Message]:
    """Rebuild a game's own list. A row keeps a digest of the start that it shares with another, and what follows."""
    links: dict[str, tuple[str, Message]] = {}  # from a list's digest to that of all but its last message, and that one
    for row in rows:
        before = row["past_before"]
        for message in json.loads(row["messages"] or "[]"):
            after = digest_after_message(before, message["role"], message["content"])
            links[after] = before, message
            before = after
    newest_first = json.loads(reply["messages"])[::-1]
    before = reply["past_before"]
    while before:
        before, message = links[before]
        newest_first.append(message)
    return newest_first[::-1]


def _rebuild_conversation(reply: Row, rows: list[Row]) -> list[Message]:
    """Rebuild a seat's conversation. A row keeps its new text, and a digest of the conversation before it."""
    exchanges = {
        digest_after_exchange(row["past_before"], row["text"], remembered): (row, remembered)
        for row in rows
        if row["text"] is not None
        # A seat remembers its answer or its reply, and only the digest tells which.
        for remembered in (row["move"], row["reply"], without_template_thinking(row["reply"]))
    }
    newest_first = [{"role": "user", "content": reply["text"]}]
    while reply["past_before"]:
        reply, remembered = exchanges[reply["past_before"]]
        newest_first += [{"role": "assistant", "content": remembered}, {"role": "user", "content": reply["text"]}]
    return newest_first[::-1]


def _attempts_up_to(reply: Row, rows: list[Row]) -> list[Row]:
    """List the attempts at one ask, from the first to this reply."""
    attempts = [reply]
    while reply["attempt"] > 1:
        place = reply["round"], reply["step"], reply["attempt"] - 1
        before = [row for row in rows if (row["round"], row["step"], row["attempt"]) == place]
        # An attempt has the `past` of the one before, unless a user's `read` led to it.
        by_past = {digest_after_question(row["past"], reply["question"]): row for row in before}
        by_past |= {row["past"]: row for row in before}
        reply = by_past[reply["past"]]
        attempts.insert(0, reply)
    return attempts
