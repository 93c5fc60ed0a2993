"""A model in live play: each draw is asked, checked, billed and stored here."""

from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from llmgames.errors import StudyError
from llmgames.experiments.experiment import Experiment
from llmgames.experiments.identity import number
from llmgames.models.client import Client
from llmgames.models.question import BLOCKED, Question, Row
from llmgames.models.services import DIALECTS
from llmgames.playing.ledger import Ledger
from llmgames.playing.truncation import TruncationCheck
from llmgames.storage.draws import Request
from llmgames.storage.replay import ExperimentState
from llmgames.storage.store import Draw

_SEEDS = 2**31  # some servers take no larger one
_LONG_REPLY = 8192  # tokens for which the budget keeps room, until a reply shows what an ask costs
_TRIAL_WIDTH = 32  # requests in flight until a model has shown that it gives answers
_RECENT, _FEWEST_READ = 50, 5

# Paid replies that the store could not take, by journal and draw. Later play in this process uses them.
unstored: dict[tuple[Path, Draw], Row] = {}


class LiveModel:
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
        question = request.question()
        where = experiment.where(draw.match, draw.round)
        try:
            reply = self.client.ask(question, number(_SEEDS, "seed", experiment.key, *draw.name))
            try:
                self._check(request, question, reply)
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

    def _check(self, request: Request, question: Question, reply: Row) -> None:
        self._require_same_model(request.experiment, reply["served_model"])
        if reply["finish_reason"] == "length" and not self.client.capped_by_user:
            length = f" after {reply['completion_tokens']:,} tokens" if reply["completion_tokens"] else ""
            raise StudyError(
                f"the reply was cut{length} by a cap that you did not set, and is kept in the ledger. Drawing again "
                "would lose the moves that take longest to reach. Raise the server's own cap or context, or set a "
                "max_tokens that leaves room for the thinking, which starts a new experiment."
            )
        if self.client.may_cut_prompts:
            self._truncation.require_whole(request, question, reply)

    def _require_same_model(self, experiment: Experiment, served: str | None) -> None:
        if served and not self.client.same_model(stored := self._served.setdefault(experiment.key, served), served):
            raise StudyError(
                f"the stored replies came from {stored}, and now {served} answers. One player must be one model. "
                "Serve the old one again, or start another experiment with a new seed or sample."
            )

    def _ask_aside(self, question: Question) -> Row:
        reply = self.client.ask(question, 0)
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
    return {request.name, (request.experiment.key, request.ask.turn)}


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
