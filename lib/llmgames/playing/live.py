"""A model in live play: each request is sent here, and its reply is checked, billed and stored."""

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

_SEED_LIMIT = 2**31  # some servers take no larger one
_LONG_REPLY_TOKENS = 32_768  # for which the budget keeps room, until a reply shows what an ask costs
_OUTPUT_TO_INPUT_PRICE = 5  # the usual ratio, by which a reported cost is shared between prompt and reply
_TRIAL_CONCURRENCY = 32  # the most requests in flight until a model has shown that it gives answers
_RECENT_REPLIES = 50  # play stops if, of so many, fewer than `_FEWEST_ANSWERS` held an answer
_FEWEST_ANSWERS = 5

_SMALLEST_CONTEXT = 256  # a count of prompt tokens below this is a server's placeholder, or too few to be a cut
_PROBE_GROWTH = 1.5  # a probe is so many times as long as the suspect prompt
_LEAST_PROBE_GROWTH = 1.15  # if the server's count of tokens grows less, its context is full
# A piece is a word, a number, or a run of signs. Tokenizers seldom merge across them, so each takes a token at least.
_PIECES = re.compile(r"\d+|[!-/:-@\[-`{-~]?(?:[^\s!-@\[-`{-~]+['.-]?)+|[!-/:-@\[-`{-~]+")

# Paid replies that the store could not take, by journal and draw. Later play in this process uses them.
unstored: dict[tuple[Path, Draw], Row] = {}


class ConnectedModel:
    """Sends one model's requests, and learns from its replies how many it is safe to send at once.

    `send_and_store` runs on the workers' threads, and all else on the scheduler's.
    """

    def __init__(self, client: Client, ledger: Ledger) -> None:
        self.client = client
        self.model = client.model
        self.in_flight: list[str] = []  # the ask's name, for each of its requests. The scheduler keeps it
        self.last_unread: Row | None = None  # the latest reply that held no answer
        self._ledger = ledger
        self._truncation = TruncationCheck(self._send_probe, self.model.system or "")
        self._served_model: dict[str, str] = {}  # by experiment: the model that its replies came from
        self._replies = 0
        self._held_answer: deque[bool] = deque(maxlen=_RECENT_REPLIES)  # for each recent reply
        self._tried_names: set[str] = set()  # of the asks whose cost a reply has shown, in any experiment
        self._highest_cost: dict[tuple[str, str], float] = {}  # by experiment and the ask's name
        self._dollars_per_token = client.pricing.dollars(0, 0, 1, 0) or 0.0  # of output. Replies may show more
        self._longest_reply = self.model.max_tokens or _LONG_REPLY_TOKENS

    def resume(self, state: ExperimentState) -> None:
        """Note which model gave an experiment's stored replies, and refuse to go on with another."""
        experiment = state.experiment
        seats = [seat for seat, model in experiment.models.items() if model.identity == self.model.identity]
        served = (row["served_model"] for row in reversed(state.recording.rows.values()) if row["seat"] in seats)
        if latest := next(filter(None, served), None):
            self._served_model[experiment.key] = latest
        try:
            self._require_same_model(experiment, self.client.served_model)
        except StudyError as error:
            raise StudyError(f"Cannot extend {experiment.title!r} for {self.model}: {error}") from None

    def send_and_store(self, request: Request) -> Row:
        """Get one reply, and put it on disk. One that fails a check is set aside in the ledger, and play stops."""
        experiment = request.experiment
        draw = request.draw
        if row := unstored.pop((request.recording.journal, draw), None):
            return _store(request, row)
        query = request.query()
        seed = digest_below(_SEED_LIMIT, "seed", experiment.key, *draw.seed_parts)
        try:
            reply = self.client.ask(query, seed)
            try:
                self._check_reply(request, query, reply)
                row = request.row_for(reply)
            except Exception as error:  # whatever went wrong, the reply is paid for
                self._ledger.set_aside(self.model, reply | draw._asdict() | {"key": experiment.key}, str(error))
                raise
        except StudyError as error:
            raise StudyError(f"{experiment.where(draw.match, draw.round)} failed for {self.model}: {error}") from None
        try:
            self._ledger.enter(self.model, reply)
        finally:
            _store(request, row)
        return row

    def _check_reply(self, request: Request, query: Query, reply: Row) -> None:
        """Raise if another model answered, if a cap that the user did not set cut the reply, or the prompt was cut."""
        self._require_same_model(request.experiment, reply["served_model"])
        if reply["finish_reason"] == "length" and not self.client.capped_by_user:
            length = f" after {reply['completion_tokens']:,} tokens" if reply["completion_tokens"] else ""
            raise StudyError(
                f"the reply was cut{length} by a cap that you did not set, and is kept in the ledger. Drawing again "
                "would lose the moves that take longest to reach. Raise the server's own cap or context, or set a "
                "max_tokens that leaves room for the thinking, which starts a new experiment."
            )
        if self.client.may_cut_prompts:
            self._truncation.require_uncut(request, query, reply)

    def _require_same_model(self, experiment: Experiment, served: str | None) -> None:
        """Raise unless `served` names the model that gave an experiment's earlier replies."""
        if not served:
            return
        stored = self._served_model.setdefault(experiment.key, served)
        if not self.client.same_model(stored, served):
            raise StudyError(
                f"the stored replies came from {stored}, and now {served} answers. One player must be one model. "
                "Serve the old one again, or start another experiment with a new seed or sample."
            )

    def _send_probe(self, query: Query) -> Row:
        """Send a query for `TruncationCheck`. Its reply is billed, and goes to the ledger and not the store."""
        reply = self.client.ask(query, seed=0)
        self._ledger.set_aside(self.model, reply, "It only shows whether the server cuts prompts.")
        return reply

    def learn_from(self, request: Request, row: Row) -> None:
        """Note what a reply cost and whether it was read. Raises if too few of the recent ones were."""
        self._replies += 1
        blocked = row["finish_reason"] == BLOCKED
        if not blocked:
            self._note_cost(request, row)
        unread = blocked or request.went_unread(row)
        if unread is None:  # as when any reply would do
            return
        self._held_answer.append(not unread)
        if unread and not blocked:
            self.last_unread = row
        answers = sum(self._held_answer)
        if unread and len(self._held_answer) == _RECENT_REPLIES and answers < _FEWEST_ANSWERS:
            raise StudyError(
                f"Only {answers} of the last {_RECENT_REPLIES} replies were moves. {advice_on_unread(row)}"
            )

    def _note_cost(self, request: Request, row: Row) -> None:
        cost = row["cost"] or 0.0
        key_and_name = request.experiment.key, request.ask_name
        self._tried_names.add(request.ask_name)
        self._highest_cost[key_and_name] = max(cost, self._highest_cost.get(key_and_name, 0.0))

        reply_tokens = row["completion_tokens"] or 0
        as_output_tokens = reply_tokens + (row["prompt_tokens"] or 0) / _OUTPUT_TO_INPUT_PRICE
        self._dollars_per_token = max(self._dollars_per_token, cost / max(as_output_tokens, 1))
        self._longest_reply = max(self._longest_reply, reply_tokens)

    def must_wait(self, request: Request) -> bool:
        """Whether one of this model's requests in flight must first show what such a request does or costs."""
        if not self._replies:  # the first goes alone, so that a mistake costs one
            return bool(self.in_flight)
        none_unread = self._replies >= _FEWEST_ANSWERS and all(self._held_answer)
        gives_answers = none_unread or sum(self._held_answer) >= _FEWEST_ANSWERS
        if not gives_answers and len(self.in_flight) >= _TRIAL_CONCURRENCY:
            return True
        # An ask of a new name may cost anything, so the first with that name goes alone.
        name = request.ask_name
        return self._dollars_per_token > 0 and name not in self._tried_names and name in self.in_flight

    def dollars_to_reserve(self, request: Request) -> float:
        """Decide how much of the budget to keep free while a request is in flight.

        That is the most that its ask has cost in its experiment. Until a reply shows that, it is what the request
        could cost: its own prompt and a long reply. What other asks cost says nothing of this one.
        """
        key_and_name = request.experiment.key, request.ask_name
        if key_and_name in self._highest_cost or not self._dollars_per_token:
            return self._highest_cost.get(key_and_name, 0.0)
        prompt_tokens = len(request.query().text)  # a generous count: one for each character
        return self._dollars_per_token * (prompt_tokens + self._longest_reply)


def advice_on_unread(row: Row) -> str:
    """Tell the user what to do about a reply that held no answer."""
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


def repeated_ids(response_ids: Iterable[object]) -> int:
    """Count the replies that bear an earlier one's id, as those from a response cache do."""
    long_ids = [name for name in response_ids if isinstance(name, str) and len(name) > DIALECTS["longest_chance_id"]]
    return len(long_ids) - len(set(long_ids))


def _store(request: Request, row: Row) -> Row:
    """Put a paid reply in the store. If that fails, hold it in `unstored` and raise."""
    try:
        request.recording.add(row)
    except StudyError:
        unstored[request.recording.journal, request.draw] = row
        raise
    return row


class TruncationCheck:
    """Finds out whether a server silently cut a prompt that was too long for its context, as Ollama does.

    The only evidence is the `prompt_tokens` that the server reports, and we lack its tokenizer. So there are two steps:

    1. A prompt is *suspect* if its count looks too low for its text, or beside the seat's earlier prompts.
    2. A *probe* settles it: the same prompt, half as long again. If the count hardly grows, the context is full.

    A probe is paid for, so its result is remembered. `system` is the model's system prompt.
    """

    def __init__(self, send_probe: Callable[[Query], Row], system: str) -> None:
        self._send_probe = send_probe
        self._system = system
        self._probe_lock = threading.Lock()
        self._longest_uncut = 0.0  # prompts of up to so many characters are known to be read whole
        self._server_cuts = False

    def require_uncut(self, request: Request, query: Query, reply: Row) -> None:
        """Raise if the server read only a part of this query."""
        tokens = reply["prompt_tokens"] or 0
        if tokens < _SMALLEST_CONTEXT:
            return
        earlier = request.seat.first_replies[-3:]
        if usual_growth := _steady_growth(earlier, reply):
            # Each round adds the same text, as to a matrix game's history, so it should add the same tokens.
            growth = tokens - earlier[-1]["prompt_tokens"]
            suspect = growth < 0.9 * usual_growth - 1
        else:
            pieces = _count_pieces(query)
            if pieces.total() > 1.3 * tokens:  # more than any tokenizer merges, so no probe is needed
                raise _cut_prompt_error(tokens)
            suspect = tokens % 1024 == 0  # a context's usual size, which shows a cut with nothing to compare it to
            for old_request, old_reply in request.seat.longest_and_latest():
                suspect |= _grew_too_little(old_request.query(), old_reply, pieces, reply)
        if suspect:
            self._settle_by_probe(query, tokens)

    def _settle_by_probe(self, query: Query, tokens: int) -> None:
        """Raise if a suspect prompt really was cut. A low count may only mean that a gateway changed its provider."""
        characters = len(query.text)
        with self._probe_lock:
            if characters <= self._longest_uncut:
                return
            if not self._server_cuts:
                growth = self._probe(query, tokens)
                self._server_cuts = growth < _LEAST_PROBE_GROWTH
            if self._server_cuts:
                raise _cut_prompt_error(tokens)
            self._longest_uncut = characters * min(growth, _PROBE_GROWTH)

    def _probe(self, query: Query, tokens: int) -> float:
        """Send the prompt with its second half repeated, and return the factor by which the server's count grows."""
        *before, last = query.messages
        text = self._system + query.text
        second_half = text[len(text) // 2 :]
        longer = [*before, last | {"content": f"{last['content']}\n{second_half}"}]
        try:
            reply = self._send_probe(query._replace(messages=longer))
        except StudyError as error:
            if CONTEXT_FIX in str(error):  # a server that refuses a long prompt does not cut it
                return _PROBE_GROWTH
            raise
        return (reply["prompt_tokens"] or 0) / tokens


def _steady_growth(earlier: Sequence[Row], latest: Row) -> int:
    """Return the tokens that each prompt adds to the one before, if that is steady, or else 0.

    It is steady if the three `earlier` prompts grew evenly in tokens, and those and the `latest` in characters.
    """
    rows = [*earlier, latest]
    if len(rows) < 4 or not all(row["prompt_tokens"] and row["provider"] == latest["provider"] for row in rows):
        return 0
    characters = [new["prompt_characters"] - old["prompt_characters"] for old, new in pairwise(rows)]
    tokens = [new["prompt_tokens"] - old["prompt_tokens"] for old, new in pairwise(earlier)]
    is_steady = min(characters) > 0 and max(characters) - min(characters) <= 1 and max(tokens) - min(tokens) <= 1
    return max(0, min(tokens)) if is_steady else 0


def _grew_too_little(old_query: Query, old_reply: Row, pieces: Counter[str], reply: Row) -> bool:
    """Whether the count of tokens grew less, from an older prompt to the one with these `pieces`, than it must have.

    A prompt may change in any way. But a piece added takes a token, and one removed frees at most its bytes.
    """
    if not old_reply["prompt_tokens"] or old_reply["provider"] != reply["provider"]:
        return False
    old_pieces = _count_pieces(old_query)
    removed = old_pieces - pieces
    most_freed = sum((len(piece.encode(errors="replace")) + 2) * count for piece, count in removed.items())
    least_growth = (pieces - old_pieces).total() - most_freed
    return least_growth >= 2 and reply["prompt_tokens"] - old_reply["prompt_tokens"] < 0.75 * least_growth - 1


def _count_pieces(query: Query) -> Counter[str]:
    """Count each word, number and run of signs in a query's messages."""
    pieces: Counter[str] = Counter()
    for message in query.messages:
        text = message["content"]
        if message["role"] == "assistant":  # chat templates drop the thinking from earlier replies
            text = without_thinking(text) or ""
        pieces.update(_PIECES.findall(text))
    return pieces


def _cut_prompt_error(tokens: int) -> StudyError:
    return StudyError(
        f"the server silently cuts long prompts: it read only {tokens:,} tokens of one, so the model's context is "
        f"too small. {CONTEXT_FIX} For Ollama, set OLLAMA_CONTEXT_LENGTH."
    )
