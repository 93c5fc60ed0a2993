"""A match: what a game's function is given, and how that function is run over whatever answers its asks."""

import copy
import random
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Protocol

from llmgames.asks.answers import answers_of
from llmgames.asks.ask import Answer, Ask, Conversation, Line, MessagesAsk, MessageTree, ScoreSheet, TextAsk
from llmgames.asks.identity import digest
from llmgames.asks.reader import Reader
from llmgames.errors import StudyError
from llmgames.models.completions import Message, encodable

MOST_ASKS = 10_000  # in one round
_MOST_AT_ONCE = 256  # of a match's lists of messages. Each reply that arrives looks at them all again
_HOW_TO_ASK = "answer = yield seat.ask(...)"
_HOW_TO_SET_SYSTEM = 'give a list of messages that opens with {"role": "system", "content": ...}'
# Arguments that would be taken as facts for bots, and so do nothing, and what to do instead.
_NOT_FACTS = {
    "pattern": "give read= a function that takes the reply's text and returns the answer",
    "system": _HOW_TO_SET_SYSTEM,
    "system_prompt": _HOW_TO_SET_SYSTEM,
    "temperature": "set it on the seat's lg.Model",
    "max_tokens": "set it on the seat's lg.Model",
}


class MatchRules(NamedTuple):
    """What all of an experiment's matches share."""

    game: Callable[["Match"], Any]
    key: str  # what all chance comes from
    rounds: int
    keeps_conversations: bool  # whether a conversation lasts beyond its round
    void_ends_match: bool  # as it must in a user's function, which may have left its state half changed
    reserved_names: frozenset[str]  # those that no ask or note may have


class Answerer(Protocol):
    """Whatever sits in a seat: a bot, a stand-in, or the store."""

    def answer(self, ask: Ask) -> Answer | None:
        """Answer an ask, or give None while the answer has yet to be drawn."""


class Match:
    """What a game's function is given, once for each round.

    Attributes
    ----------
    seats : tuple of Seat
        One for each player.
    round, rounds : int
        This round, from 1, and the most that there will be.
    state : dict
        Lasts for the match. Keep all that changes here.
    rng : random.Random
        The match's own chance, which is the same in every replay.
    """

    def __init__(self, rules: MatchRules, sheet: ScoreSheet, players: int) -> None:
        self._rules = rules
        self.sheet = sheet
        self.seats = tuple(Seat(self, seat) for seat in range(1, players + 1))
        self.round = 0
        self.rounds = rules.rounds
        self.state: dict[Any, Any] = {}
        self._asks: list[Ask] = []  # made in this round
        self._ended = self._void = self._reply_used = False

    @cached_property
    def rng(self) -> random.Random:
        return random.Random(digest("match", self._rules.key, self.sheet.match))

    def end(self) -> None:
        """Make this round the last.

        Examples
        --------
        >>> def quitting(match):
        ...     if (yield match.seats[0].ask("choice", "Stay or quit?", ["stay", "quit"])) == "quit":
        ...         match.end()
        >>> len(lg.play(quitting, [lambda ask, rng: "quit"], rounds=10))
        1
        """
        self._ended = True

    def void(self) -> None:
        """Make this round void and unpaid, whatever the function returns, and make it the last.

        Examples
        --------
        >>> def checked(match):
        ...     if (yield match.seats[0].ask("sum", "What is 2 + 2?", range(10))) != 4:
        ...         match.void()
        >>> lg.play(checked, [lambda ask, rng: 5], rounds=10)["void"].tolist()
        [True]
        """
        self._ended = self._void = True


class Seat:
    """A player's place, counted from 1 by `number`. It sees only what it is asked and told, and its own answers."""

    def __init__(self, match: Match, number: int) -> None:
        self._match, self.number = match, number
        self._conversation = Conversation()
        self._message_lists = MessageTree()
        self._memory: dict[Any, Any] = {}  # a bot's
        self._reply: str | None = None
        self._steps = 0  # its asks that were yielded in this round

    def __repr__(self) -> str:
        return f"<seat {self.number}>"

    @property
    def reply(self) -> str | None:
        """The text that this seat's latest answer came from, without a chat template's thinking.

        It is not that of a follow-up question which only asked what the model chose. For a bot it is the answer as
        text, and before any answer it is None.
        """
        self._match._reply_used = True
        return self._reply

    def ask(
        self,
        name: str,
        text: str | Sequence[Message],
        answers: Any,
        *,
        read: Callable[[str], Any] | None = None,
        follow_up: bool = True,
        **facts: Any,
    ) -> Ask:
        """Make a question. Yield it, or a list of them, to get the answer.

        Parameters
        ----------
        name : str
            The answer's column in the moves table.
        text : str or list of dict
            Text is the next question in the seat's conversation, after what the seat has been told. A list of
            `{"role", "content"}` is sent as it stands now, outside that conversation.
        answers : list, range, Number, str, Game or dict
            What is legal: one of some texts, a whole number, any number, free text, or a move of "pd", "rps" or an
            lg.Game. A dict of names and such answers asks for fields in one JSON object, and each is a column.
        read : callable, optional
            Takes the text of a reply, and returns the answer, in place of the built-in forms. On None the model is
            asked to answer again, and a ValueError's message is sent as the next question. It runs again in every
            replay, and on any thread, so it must change nothing.
        follow_up : bool
            If False, the first reply stands, and the yield gives None if it holds no legal answer.
        **facts
            For bots, who cannot read the text.

        Returns
        -------
        Ask
            The question, which does nothing until it is yielded.

        Notes
        -----
        `read` is not given an empty reply, or one that was cut off. If it returns what is not legal, the model is asked
        again. A number may come as text. A field that it leaves None does not apply, and is not counted as missing. Any
        error but a ValueError stops play: the reply was stored first, so mend the function and resume.

        With `follow_up=False`, a question that got an empty reply is repeated at the start of the conversation's next
        message.

        Examples
        --------
        >>> def dictator(match):
        ...     gift = yield match.seats[0].ask("gift", "How many of 10 points do you give?", range(11))
        ...     return 10 - gift, gift
        >>> print(lg.play(dictator, ["uniform", "uniform"])["payoff"].sum())
        10.0
        """
        for argument, advice in _NOT_FACTS.items():
            if argument in facts:
                raise StudyError(f"seat.ask takes no {argument}=: {advice}. A bot's fact needs another name.")
        if not (read is None or callable(read)):
            raise StudyError(f"read must be a function that takes the reply's text, not {read!r:.80}.")
        if not isinstance(name, str) or not name:
            raise StudyError(f"An ask's name is the name of its column, such as 'offer', not {name!r:.80}.")
        reader = Reader(answers_of(answers), name, read, bool(follow_up))
        self._refuse_reserved(reader.columns())
        match = self._match
        ask: TextAsk | MessagesAsk
        if isinstance(text, str) and text.strip():
            ask = TextAsk(match.sheet, self.number, reader, encodable(text), facts, self._memory)
            ask.conversation = self._conversation
        elif isinstance(text, list | tuple) and text:
            last = self._message_lists.add(list(text))
            ask = MessagesAsk(match.sheet, self.number, reader, last.message["content"], facts, self._memory)
            ask.last = last
        else:
            raise StudyError(f"The text of the ask {name!r} must be text or a list of messages, not {text!r:.80}.")
        match._asks.append(ask)
        if len(match._asks) > MOST_ASKS:
            raise StudyError(f"A round may have {MOST_ASKS:,} asks. End the loop, or let each pass of it be a round.")
        return ask

    def tell(self, text: str) -> None:
        """Put text before the next question of this seat's conversation, in the same message.

        Parameters
        ----------
        text : str
            It needs no yield and costs no request. An ask that gives its own list of messages does not send it.

        Examples
        --------
        >>> def game(match):
        ...     match.seats[0].tell("They defected.")
        ...     yield match.seats[0].ask("move", "C or D?", "pd")
        >>> lg.preview(lg.Experiment(game, [model]))["text"][0].splitlines()
        ['They defected.', '', 'C or D?']
        """
        if not isinstance(text, str):
            raise StudyError(f"seat.tell takes text, not {text!r:.80}.")
        if text:
            self._conversation.told.append(encodable(text))

    def note(self, **columns: Any) -> None:
        """Add columns to this seat's row of the moves table, for this round. No player sees them.

        Parameters
        ----------
        **columns
            Their names and values.

        Examples
        --------
        >>> def game(match):
        ...     bid = yield match.seats[0].ask("bid", "It is worth 7. Your bid?", range(10))
        ...     match.seats[0].note(overbid=bid - 7)
        >>> lg.play(game, [lambda ask, rng: 9])["overbid"].tolist()
        [2]
        """
        self._refuse_reserved(columns)
        line = self._match.sheet.lines[self.number - 1]
        for name, value in columns.items():
            if name in line.readers:
                raise StudyError(f"{name!r} was asked of seat {self.number}, so a note needs another name.")
            line.values[name] = encodable(value) if isinstance(value, str) else copy.deepcopy(value)

    def _refuse_reserved(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._match._rules.reserved_names:
                raise StudyError(f"The moves table has a column or a factor {name!r} already. Choose another name.")


class MatchState:
    """Runs a game's function for one match, as far as its answerers allow. The function itself sees only a `Match`.

    The function is a generator, called once for each round. `advance` puts the asks that it yields to their seats'
    answerers, and sends it the answers. If one has no answer yet, `advance` returns, and the next call goes on from
    there. Each ask is added to `log`, if there is one, as it begins.
    """

    def __init__(
        self, rules: MatchRules, number: int, answerers: Sequence[Answerer], log: list[Ask] | None = None
    ) -> None:
        self.number = number
        self.answerers = answerers
        self._rules = rules
        self._log = log
        self._sheet = ScoreSheet(number, rules.rounds)
        self._match = Match(rules, self._sheet, len(answerers))
        self.rounds = self._sheet.rounds
        self.finished = False
        self._generator: Generator[Any, Any, Any] | None = None  # the function, in the round in play
        self._yielded: list[Any] = []  # the asks of its last yield
        self._yielded_a_list = False
        self._waiting: dict[int, deque[Ask]] = {}  # by seat
        self._answer_was_void = False  # whether an ask of this round got no legal answer
        self._waves = 0  # the last `wave` of any ask so far

    @property
    def lines(self) -> list[Line]:
        """The lines of all its rounds, the one in play included."""
        return [line for played in self.rounds for line in played.lines] + self._sheet.lines

    @property
    def used_a_reply(self) -> bool:
        """Whether the function of an unfinished match has looked at `seat.reply`."""
        return self._match._reply_used

    def advance(self) -> None:
        """Play on, until the match ends or every seat that is asked must wait."""
        try:
            while not self.finished and self._collect_answers():
                self._resume()
        except Exception as error:
            where = f"In round {self._match.round} of match {self.number}"
            if isinstance(error, StudyError):
                raise StudyError(f"{where}: {error}") from None
            error.add_note(f"{where}. No stored reply is lost: mend this, and play resumes.")
            raise

    def _collect_answers(self) -> bool:
        """Enter the answers that there are, and say whether all that was yielded has one.

        The function gets none before then, so no seat sees another's.
        """
        for seat, asks in list(self._waiting.items()):
            # Answers are entered in the order of their asks, so that a live match is the same as its replay.
            while asks:
                if not asks[0].begun:
                    self._begin(asks[0])
                answer = self._answer(asks[0])
                if answer is None:
                    break
                ask = asks.popleft()
                if answer.void:  # the seat's conversation cannot go on, but asks with their own messages are drawn
                    self._answer_was_void = True
                    asks = self._waiting[seat] = deque(later for later in asks if later.has_own_messages)
                else:
                    self._enter(ask, answer)
            # Lists of messages need no earlier answer, so their requests can go out now.
            for later in islice(asks, 1, _MOST_AT_ONCE // len(self.answerers) + 1):
                if later.has_own_messages:
                    self._answer(later)
            if not asks:
                del self._waiting[seat]
        return not self._waiting

    def _answer(self, ask: Ask) -> Answer | None:
        """Put an ask to its seat's answerer, unless it has its answer already."""
        ask.answer = ask.answer or self.answerers[ask.seat - 1].answer(ask)
        return ask.answer

    def _begin(self, ask: Ask) -> None:
        """Open an ask's columns and settle its messages, now that the seat's earlier asks are answered."""
        ask.line.open(ask.reader)
        if not ask.has_own_messages:
            ask.begin()
        ask.begun = True
        ask.line.ask_digests += ask.past
        if self._log is not None:
            self._log.append(ask)

    def _enter(self, ask: Ask, answer: Answer) -> None:
        """Put an answer in the seat's conversation and on the score sheet."""
        ask.remember(answer)
        ask.line.fill(ask.reader, answer.value)
        self._match.seats[ask.seat - 1]._reply = answer.reply

    def _resume(self) -> None:
        """Send the function its answers, or begin a round, and run it to its next yield or its return."""
        if self._generator and self._answer_was_void:
            # The function gets no answer, and so cannot go on with a default in its place.
            with suppress(RuntimeError):  # it caught being closed, and asked again
                self._generator.close()
            self._match._ended |= self._rules.void_ends_match
            self._end_round(None, void=True)
            return
        try:
            if self._generator is None:
                self._generator = self._begin_round()
                yielded = next(self._generator)
            else:
                values = [ask.answer.value for ask in self._yielded]
                yielded = self._generator.send(values if self._yielded_a_list else values[0])
        except StopIteration as ending:
            self._require_yielded()
            self._end_round(ending.value, self._match._void)
        else:
            self._queue(yielded)

    def _begin_round(self) -> Generator[Any, Any, Any]:
        """Clear what lasts for one round, and call the game's function."""
        match = self._match
        match.round += 1
        match._asks = []
        self._sheet.lines = [Line() for _ in match.seats]
        for seat in match.seats:
            seat._steps = 0
            if not self._rules.keeps_conversations:
                seat._conversation = Conversation(told=seat._conversation.told)
        generator = self._rules.game(match)
        if not isinstance(generator, Generator):
            raise StudyError(f"The game's function has no yield. Ask with: {_HOW_TO_ASK}")
        return generator

    def _require_yielded(self) -> None:
        for ask in self._match._asks:
            if not ask.step:
                raise StudyError(f"The ask {ask.name!r} was never yielded. Write: {_HOW_TO_ASK}")

    def _queue(self, yielded: Any) -> None:
        """Number the asks that the function yielded, and put each in its seat's queue."""
        self._yielded_a_list = isinstance(yielded, list | tuple)
        self._yielded = list(yielded) if self._yielded_a_list else [yielded]
        in_a_row: Counter[int] = Counter()  # by seat, the asks that each wait for the one before
        for ask in self._yielded:
            if not isinstance(ask, Ask):
                raise StudyError(
                    f"A yield gave {ask!r:.60}. Yield seat.ask(...), or a list of asks in square brackets. "
                    "seat.tell needs no yield, another function's asks need yield from, and payoffs need return."
                )
            if ask.step or ask.sheet is not self._sheet or ask.round != self._match.round:
                raise StudyError(f"{ask!r} is from before. Make a new ask each time: {_HOW_TO_ASK}")
            seat = self._match.seats[ask.seat - 1]
            seat._steps += 1
            ask.step = seat._steps
            if ask.has_own_messages:
                ask.begin()
                ask.wave = self._waves + 1
            else:
                in_a_row[ask.seat] += 1
                ask.wave = self._waves + in_a_row[ask.seat]
            self._waiting.setdefault(ask.seat, deque()).append(ask)
        self._waves += max(in_a_row.values(), default=1)

    def _end_round(self, payoffs: Any, void: bool) -> None:
        if payoffs is not None and not void:
            self._sheet.pay(payoffs)
        self._sheet.end_round(void)
        self._generator = None
        self._yielded = []
        self._answer_was_void = False
        if self._match._ended or self._match.round == self._rules.rounds:
            self.finished = True
            # A large experiment has no room to keep every match's bots and conversations.
            self.answerers = ()
            del self._match
