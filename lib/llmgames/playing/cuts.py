"""Finding out whether a server silently cuts long prompts, from the tokens that it counts."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence

from llmgames.errors import StudyError
from llmgames.experiments.markup import without_thinking
from llmgames.experiments.prompts import window
from llmgames.models.failures import CONTEXT_FIX
from llmgames.models.question import Question
from llmgames.storage.draws import Request
from llmgames.storage.store import Row

_SMALLEST_CONTEXT = 256  # a count below this is a server's placeholder


class CutWatch:
    """Watches one model. `trial` asks it a question that is no draw, and `system` is its system prompt."""

    def __init__(self, trial: Callable[[Question], Row], system: str) -> None:
        self._trial, self._system = trial, system
        self._confirming = threading.Lock()
        self._whole_up_to = 0.0  # characters
        self._cuts = False

    def check(self, request: Request, question: Question, answer: Row) -> None:
        check_read_whole(question, answer)
        seat = request.seat
        if history := _steady_history(request):
            shown = window(history)
            growing = shown is None or bool(seat.firsts and seat.firsts[-1]["round"] <= shown)
            # The paper's entries are nearly all frame, and so alike in tokens. Compact ones vary with the labels.
            short = (
                growing and not request.earlier and _lags(seat.firsts, answer, 0.9 if history == "compact" else 0.25)
            )
        else:
            short = any(_lacks_additions(old.question(), row, question, answer) for old, row in seat.yardsticks())
        if short:
            self._confirm(question, answer)

    def review(self, request: Request, question: Question, answer: Row, final: Question, probe: Row) -> None:
        """Set the count of a probe, which asked the `final` question, against those of the match so far."""
        if history := _steady_history(request):
            short = _lags(request.seat.firsts, probe, 0.5 if history == "compact" else 0.15)
        else:
            short = _lacks_additions(question, answer, final, probe)
        if short:
            self._confirm(final, probe)

    def _confirm(self, question: Question, answer: Row) -> None:
        """A gateway's providers count one prompt differently. Only a full context stops a longer one's count too."""
        tokens, size = answer["prompt_tokens"], len(question.text)
        with self._confirming:
            if size <= self._whole_up_to:
                return
            if not self._cuts and tokens % 1024:  # a context's usual size needs no second opinion
                growth = self._growth(question, tokens)
                self._whole_up_to = size * min(growth, 1.5) if growth > 1.15 else 0
            if size > self._whole_up_to:
                self._cuts = True
                raise _cut(tokens)

    def _growth(self, question: Question, tokens: int) -> float:
        """The factor by which the count grows, when the prompt is made half as long again."""
        *before, last = question.messages
        text = self._system + question.text
        longer = [*before, last | {"content": f"{last['content']}\n{text[len(text) // 2 :]}"}]
        try:
            return (self._trial(question._replace(messages=longer))["prompt_tokens"] or 0) / tokens
        except StudyError as error:
            if CONTEXT_FIX in str(error):  # a server that refuses a long prompt does not cut it
                return 1.5
            raise


def _steady_history(request: Request) -> str | None:
    script = request.seat.experiment.scripts.get(request.draw.seat)
    return script.steady if script else None


def check_read_whole(question: Question, answer: Row) -> None:
    """No tokenizer gets by on fewer tokens than words. This catches a gross cut with nothing to compare it to."""
    tokens = answer["prompt_tokens"] or 0
    if tokens >= _SMALLEST_CONTEXT and len(_words(question)) > 1.2 * tokens:
        raise _cut(tokens)


def _lags(earlier: Sequence[Row], answer: Row, tolerance: float) -> bool:
    """A history grows by steady steps, so a provider's count must keep up with the same seat's `earlier` prompts.

    `tolerance` is the share of the expected growth that may be missing.
    """
    with_history = earlier[1:]
    first = next((row for row in with_history if row["provider"] == answer["provider"]), None)
    if first is None:
        return False
    last = next(row for row in reversed(with_history) if row["provider"] == answer["provider"])
    if not (first["prompt_tokens"] and last["prompt_tokens"]) or (answer["prompt_tokens"] or 0) < _SMALLEST_CONTEXT:
        return False
    if (span := last["prompt_characters"] - first["prompt_characters"]) <= 0:
        return False
    rate = (last["prompt_tokens"] - first["prompt_tokens"]) / span
    expected = rate * (answer["prompt_characters"] - last["prompt_characters"])
    return expected - (answer["prompt_tokens"] - last["prompt_tokens"]) > max(1.5, tolerance * expected)


def _lacks_additions(before: Question, earlier: Row, question: Question, answer: Row) -> bool:
    """A template may change in any way. But a word added takes a token, and a word removed frees at most its bytes."""
    comparable = earlier["prompt_tokens"] and earlier["provider"] == answer["provider"]
    if not comparable or (answer["prompt_tokens"] or 0) < _SMALLEST_CONTEXT:
        return False
    old, new = Counter(_words(before)), Counter(_words(question))
    least = (new - old).total() - sum((len(word.encode()) + 2) * count for word, count in (old - new).items())
    return least >= 4 and answer["prompt_tokens"] - earlier["prompt_tokens"] < 0.75 * least


def _words(question: Question) -> list[str]:
    """Chat templates drop the thinking from earlier replies."""
    texts = (m["content"] if m["role"] == "user" else without_thinking(m["content"]) or "" for m in question.messages)
    return [word for text in texts for word in text.split()]


def _cut(tokens: int) -> StudyError:
    return StudyError(
        f"the server silently cuts long prompts: it read only {tokens:,} tokens of one, so the model's context is "
        f"too small. {CONTEXT_FIX} For Ollama, set OLLAMA_CONTEXT_LENGTH."
    )
