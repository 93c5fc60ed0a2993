"""A model in live play: each draw is asked, checked, billed and stored here."""

import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from llmgames.asks.identity import Draw, digest_below
from llmgames.asks.replies import without_thinking
from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.models.client import Client
from llmgames.models.completions import BLOCKED, Query, Row
from llmgames.models.services import CONTEXT_FIX, DIALECTS
from llmgames.playing.budget import Ledger
from llmgames.replay.draws import Request
from llmgames.replay.states import ExperimentState

_SEEDS = 2**31  # some servers take no larger one
_LONG_REPLY = 8192  # tokens for which the budget keeps room, until a reply shows what an ask costs
_TRIAL_WIDTH = 32  # requests in flight until a model has shown that it gives answers
_RECENT, _FEWEST_READ = 50, 5

# Paid replies that the store could not take, by journal and draw. Later play in this process uses them.
unstored: dict[tuple[Path, Draw], Row] = {}

_SMALLEST_CONTEXT = 256  # a count below this is a server's placeholder
# Tokenizers seldom merge across these: a word, a number, or a run of signs. So each takes a token at least.
_PIECES = re.compile(r"\d+|[!-/:-@\[-`{-~]?(?:[^\s!-@\[-`{-~]+['.-]?)+|[!-/:-@\[-`{-~]+")


class ConnectedModel:
    """Draws from one connected client. `draw` runs on the workers' threads, and all else on the scheduler's."""

    def __init__(self, client: Client, ledger: Ledger) -> None:
        self.client, self.model, self._ledger = client, client.model, ledger
        self._truncation = TruncationCheck(self._ask_aside, self.model.system or "")
        self._served: dict[str, str] = {}  # by experiment: the model that its replies came from
        self._replies = 0
        self.last_unread: Row | None = None
        self._held_answer: deque[bool] = deque(maxlen=_RECENT)  # for each recent reply
        self._answered: set[object] = set()  # the cost groups of the asks that have had a reply
        self._dearest: dict[tuple[str, str], float] = {}  # the highest cost so far, by experiment and ask
        self._long_reply_cost = client.pricing.dollars(0, 0, self.model.max_tokens or _LONG_REPLY, 0) or 0.0

    def resume(self, state: ExperimentState) -> None:
        """Note which model gave an experiment's stored replies, and refuse to go on with another."""
        experiment = state.experiment
        seats = [seat for seat, model in experiment.models.items() if model.identity == self.model.identity]
        served = (row["served_model"] for row in reversed(state.recording.rows.values()) if row["seat"] in seats)
        if latest := next(filter(None, served), None):
            self._served[experiment.key] = latest
        try:
            self._require_same_model(experiment, self.client.served_model)
        except StudyError as error:
            raise StudyError(f"Cannot extend {experiment.title!r} for {self.model}: {error}") from None

    def draw(self, request: Request) -> Row:
        """Get one reply, and put it on disk. One that fails a check is set aside in the ledger, and play stops."""
        experiment, draw = request.experiment, request.draw
        if row := unstored.pop((request.recording.journal, draw), None):
            return _store(request, row)
        query = request.query()
        where = experiment.where(draw.match, draw.round)
        try:
            reply = self.client.ask(query, digest_below(_SEEDS, "seed", experiment.key, *draw.seed_parts))
            try:
                self._check(request, query, reply)
                row = request.row_for(reply)
            except Exception as error:  # whatever went wrong, the reply is paid for
                self._ledger.set_aside(self.model, reply | draw._asdict() | {"key": experiment.key}, str(error))
                raise
        except StudyError as error:
            raise StudyError(f"{where} failed for {self.model}: {error}") from None
        try:
            self._ledger.enter(self.model, reply)
        finally:
            _store(request, row)
        return row

    def _check(self, request: Request, query: Query, reply: Row) -> None:
        self._require_same_model(request.experiment, reply["served_model"])
        if reply["finish_reason"] == "length" and not self.client.capped_by_user:
            length = f" after {reply['completion_tokens']:,} tokens" if reply["completion_tokens"] else ""
            raise StudyError(
                f"the reply was cut{length} by a cap that you did not set, and is kept in the ledger. Drawing again "
                "would lose the moves that take longest to reach. Raise the server's own cap or context, or set a "
                "max_tokens that leaves room for the thinking, which starts a new experiment."
            )
        if self.client.may_cut_prompts:
            self._truncation.require_whole(request, query, reply)

    def _require_same_model(self, experiment: Experiment, served: str | None) -> None:
        if served and not self.client.same_model(stored := self._served.setdefault(experiment.key, served), served):
            raise StudyError(
                f"the stored replies came from {stored}, and now {served} answers. One player must be one model. "
                "Serve the old one again, or start another experiment with a new seed or sample."
            )

    def _ask_aside(self, query: Query) -> Row:
        reply = self.client.ask(query, 0)
        self._ledger.set_aside(self.model, reply, "It only shows whether the server cuts prompts.")
        return reply

    def learn_from(self, request: Request, row: Row) -> None:
        """Note what a reply cost and whether it was read. Raises if too few of the recent ones were."""
        self._replies += 1
        blocked = row["finish_reason"] == BLOCKED
        if not blocked:
            self._note_cost(request, row)
        unread = blocked or request.went_unread(row)
        if unread is None:
            return
        self._held_answer.append(not unread)
        if unread and not blocked:
            self.last_unread = row
        answers = sum(self._held_answer)
        if unread and len(self._held_answer) == _RECENT and answers < _FEWEST_READ:
            raise StudyError(f"Only {answers} of the last {_RECENT} replies were moves. {advice_on(row)}")

    def _note_cost(self, request: Request, row: Row) -> None:
        ask, cost = (request.experiment.key, request.name), row.get("cost") or 0.0
        self._answered |= _cost_groups(request)
        self._dearest[ask] = max(cost, self._dearest.get(ask, 0.0))
        tokens = (row.get("prompt_tokens") or 0) + (row.get("completion_tokens") or 0)
        at_this_rate = cost / max(tokens, 1) * (self.model.max_tokens or _LONG_REPLY)
        self._long_reply_cost = max(self._long_reply_cost, at_this_rate, cost)

    def must_wait(self, request: Request, in_flight: Sequence[Request]) -> bool:
        """Whether one of this model's requests in flight must first show what such a request does or costs."""
        if not self._replies:  # the first goes alone, so that a mistake costs one
            return bool(in_flight)
        none_unread = self._replies >= _FEWEST_READ and all(self._held_answer)
        gives_answers = none_unread or sum(self._held_answer) >= _FEWEST_READ
        if len(in_flight) >= _TRIAL_WIDTH and not gives_answers:
            return True
        if not self._long_reply_cost or request.name in self._answered:
            return False
        # An ask of a new name may cost anything.
        untried = _cost_groups(request) - self._answered
        return any(untried & _cost_groups(other) for other in in_flight)

    def room_for(self, request: Request) -> float:
        """The dollars to keep free while a request is in flight: the most that its ask has cost in its experiment."""
        return self._dearest.get((request.experiment.key, request.name), self._long_reply_cost)


def _cost_groups(request: Request) -> set[object]:
    """What asks of a like cost have in common: a name, or the point of the match at which they are made."""
    return {request.name, (request.experiment.key, request.ask.wave)}


def advice_on(row: Row) -> str:
    """What to do about a reply that held no answer."""
    if row["finish_reason"] == BLOCKED:
        return f"The content filter of {row['model']} refuses the prompts. Reword them, or relax the filter."
    said = f"{row['model']} said {row['reply'][:200]!r}."
    if row["finish_reason"] == "length":
        return f"{said} The token cap cut it off: raise max_tokens, since thinking counts against it."
    if row["reasoning"] and not row["reply"].strip():
        return (
            f"{said} All that it wrote is in the reasoning field, which is never read as a move. "
            "Turn the model's thinking off, or mend the server's reasoning parser."
        )
    return f"{said} Ask for a single move in a system prompt, or choose another model."


def _store(request: Request, row: Row) -> Row:
    try:
        request.recording.add(row)
    except StudyError:
        unstored[request.recording.journal, request.draw] = row
        raise
    return row


def repeated_ids(response_ids: Iterable[object]) -> int:
    """How many replies bear an earlier one's id, as those from a response cache do."""
    long_ids = [name for name in response_ids if isinstance(name, str) and len(name) > DIALECTS["longest_chance_id"]]
    return len(long_ids) - len(set(long_ids))


class TruncationCheck:
    """Finds out, from the tokens that a server counts, whether it silently cut a long prompt.

    `ask` sends the model a question that is no draw, and `system` is its system prompt.
    """

    def __init__(self, ask: Callable[[Query], Row], system: str) -> None:
        self._ask, self._system = ask, system
        self._confirming = threading.Lock()
        self._whole_up_to = 0.0  # characters
        self._cuts = False

    def require_whole(self, request: Request, query: Query, row: Row) -> None:
        """Raise if the server read too few tokens for this query, by itself or beside the seat's earlier ones."""
        tokens = row["prompt_tokens"] or 0
        if tokens < _SMALLEST_CONTEXT:
            return
        latest = request.seat.first_replies[-3:]
        if step := _steady_step(latest, row):
            too_few = tokens - latest[-1]["prompt_tokens"] < 0.9 * step - 1
        else:
            pieces = _pieces(query)
            if pieces.total() > 1.3 * tokens:
                raise _cut(tokens)
            too_few = tokens % 1024 == 0  # a context's usual size, which shows a cut with nothing to compare it to
            earlier = request.seat.longest_and_latest()
            too_few |= any(_grew_too_little(old.query(), old_row, pieces, row) for old, old_row in earlier)
        if too_few:
            self._confirm(query, tokens)

    def _confirm(self, query: Query, tokens: int) -> None:
        """A gateway's providers count one prompt differently. Only a full context stops a longer one's count too."""
        size = len(query.text)
        with self._confirming:
            if size > self._whole_up_to and not self._cuts:
                growth = self._growth(query, tokens)
                self._cuts = growth < 1.15
                if not self._cuts:
                    self._whole_up_to = size * min(growth, 1.5)
            if self._cuts and size > self._whole_up_to:
                raise _cut(tokens)

    def _growth(self, query: Query, tokens: int) -> float:
        """The factor by which the count grows, when the prompt is made half as long again."""
        *before, last = query.messages
        text = self._system + query.text
        longer = [*before, last | {"content": f"{last['content']}\n{text[len(text) // 2 :]}"}]
        try:
            return (self._ask(query._replace(messages=longer))["prompt_tokens"] or 0) / tokens
        except StudyError as error:
            if CONTEXT_FIX in str(error):  # a server that refuses a long prompt does not cut it
                return 1.5
            raise


def _steady_step(earlier: Sequence[Row], row: Row) -> int:
    """The tokens that a round adds, if the last three prompts and this one grew by equal steps. Otherwise 0."""
    rows = [*earlier, row]
    if len(rows) < 4 or not all(each["prompt_tokens"] and each["provider"] == row["provider"] for each in rows):
        return 0
    characters = [new["prompt_characters"] - old["prompt_characters"] for old, new in pairwise(rows)]
    tokens = [new["prompt_tokens"] - old["prompt_tokens"] for old, new in pairwise(earlier)]
    is_steady = min(characters) > 0 and max(characters) - min(characters) <= 1 and max(tokens) - min(tokens) <= 1
    return max(0, min(tokens)) if is_steady else 0


def _grew_too_little(old_query: Query, old_row: Row, pieces: Counter[str], row: Row) -> bool:
    """A prompt may change in any way. But a piece added takes a token, and one removed frees at most its bytes."""
    if not old_row["prompt_tokens"] or old_row["provider"] != row["provider"]:
        return False
    old_pieces = _pieces(old_query)
    freed = sum((len(piece.encode(errors="replace")) + 2) * count for piece, count in (old_pieces - pieces).items())
    least = (pieces - old_pieces).total() - freed
    return least >= 2 and row["prompt_tokens"] - old_row["prompt_tokens"] < 0.75 * least - 1


def _pieces(query: Query) -> Counter[str]:
    pieces: Counter[str] = Counter()
    for message in query.messages:
        text = message["content"]
        if message["role"] == "assistant":  # chat templates drop the thinking from earlier replies
            text = without_thinking(text) or ""
        pieces.update(_PIECES.findall(text))
    return pieces


def _cut(tokens: int) -> StudyError:
    return StudyError(
        f"the server silently cuts long prompts: it read only {tokens:,} tokens of one, so the model's context is "
        f"too small. {CONTEXT_FIX} For Ollama, set OLLAMA_CONTEXT_LENGTH."
    )
