"""Signs that a reply is not the draw that was asked for, or that asking on would waste money."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence

from llmgames.errors import StudyError
from llmgames.experiments.thinking import without_thinking
from llmgames.models.failures import CONTEXT_FIX
from llmgames.models.question import Question
from llmgames.storage.store import Row

_SMALLEST_CONTEXT = 256  # a count below this is a server's placeholder
_SHORT_ID = len("chatcmpl-999")  # Ollama's ids are this short, and repeat by chance
_RECENT, _FEWEST_READABLE = 50, 5


def check_same_model(stored: str | None, served: str | None) -> None:
    if stored and served and stored != served:
        raise StudyError(
            f"the stored replies came from {stored}, and now {served} answers. One player must be one model. "
            "Serve the old one again, or start another experiment with a new seed or sample."
        )


def check_read_whole(question: Question, answer: Row) -> None:
    """No tokenizer gets by on fewer tokens than words. This catches a gross cut with nothing to compare it to."""
    tokens = answer["prompt_tokens"] or 0
    if tokens >= _SMALLEST_CONTEXT and len(_words(question)) > 1.2 * tokens:
        raise _cut(tokens)


def check_growth(earlier: Sequence[Row], answer: Row, tolerance: float) -> None:
    """A history grows by steady steps, so the server's count must keep up with the same seat's `earlier` prompts.

    `tolerance` is the share of the expected growth that may be missing.
    """
    if len(earlier) < 3:
        return
    first, last = earlier[1], earlier[-1]  # the very first prompt has no history
    if not (first["prompt_tokens"] and last["prompt_tokens"]) or (answer["prompt_tokens"] or 0) < _SMALLEST_CONTEXT:
        return
    if (span := last["prompt_characters"] - first["prompt_characters"]) <= 0:
        return
    rate = (last["prompt_tokens"] - first["prompt_tokens"]) / span
    expected = rate * (answer["prompt_characters"] - last["prompt_characters"])
    if expected - (answer["prompt_tokens"] - last["prompt_tokens"]) > max(1.5, tolerance * expected):
        raise _cut(answer["prompt_tokens"])


def check_additions(before: Question, earlier: Row, question: Question, answer: Row) -> None:
    """A template may change in any way. But a word added takes a token, and a word removed frees at most its bytes."""
    if not earlier["prompt_tokens"] or (answer["prompt_tokens"] or 0) < _SMALLEST_CONTEXT:
        return
    old, new = Counter(_words(before)), Counter(_words(question))
    least = (new - old).total() - sum((len(word.encode()) + 2) * count for word, count in (old - new).items())
    if least >= 4 and answer["prompt_tokens"] - earlier["prompt_tokens"] < 0.75 * least:
        raise _cut(answer["prompt_tokens"])


def _words(question: Question) -> list[str]:
    """Chat templates drop the thinking from earlier replies."""
    texts = (m["content"] if m["role"] == "user" else without_thinking(m["content"]) or "" for m in question.messages)
    return [word for text in texts for word in text.split()]


def _cut(tokens: int) -> StudyError:
    return StudyError(
        f"the server silently cuts long prompts: it read only {tokens:,} tokens of one, so the model's context is "
        f"too small. {CONTEXT_FIX} For Ollama, set OLLAMA_CONTEXT_LENGTH."
    )


def repeated_ids(response_ids: Iterable[object]) -> int:
    """How many replies bear an earlier one's id, as those from a response cache do."""
    long_ids = [name for name in response_ids if isinstance(name, str) and len(name) > _SHORT_ID]
    return len(long_ids) - len(set(long_ids))


class Readability:
    """Watches one model's latest replies."""

    def __init__(self) -> None:
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self.unreadable: Row | None = None

    @property
    def proven(self) -> bool:
        return sum(self._recent) >= _FEWEST_READABLE

    def note(self, row: Row) -> None:
        self._recent.append(row["move"] is not None)
        if row["move"] is None:
            self.unreadable = row
        if len(self._recent) == _RECENT and not self.proven:
            raise StudyError(f"Only {sum(self._recent)} of the last {_RECENT} replies were moves. {self.advice()}")

    def advice(self) -> str:
        row = self.unreadable or {}
        said = f"{row['model']} said {row['reply'][:200]!r}."
        if row["finish_reason"] == "length":
            return f"{said} The token cap cut it off: raise max_tokens, since reasoning counts against it."
        return f"{said} Ask for a single move in a system prompt, or choose another model."
