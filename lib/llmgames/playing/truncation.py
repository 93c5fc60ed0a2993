"""A check that a server did not silently drop the start of a long prompt, and the rules with it."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from llmgames.errors import StudyError
from llmgames.experiments.markup import without_thinking
from llmgames.models.failures import CONTEXT_FIX
from llmgames.models.question import Question, Row
from llmgames.storage.draws import Request

_SMALLEST_CONTEXT = 256  # a count below this is a server's placeholder
# Tokenizers seldom merge across these: a word, a number, or a run of signs. So each takes a token at least.
_PIECES = re.compile(r"\d+|[!-/:-@\[-`{-~]?(?:[^\s!-@\[-`{-~]+['.-]?)+|[!-/:-@\[-`{-~]+")


class TruncationCheck:
    """Finds out, from the tokens that a server counts, whether it silently cut a long prompt.

    `ask` sends the model a question that is no draw, and `system` is its system prompt.
    """

    def __init__(self, ask: Callable[[Question], Row], system: str) -> None:
        self._ask, self._system = ask, system
        self._confirming = threading.Lock()
        self._whole_up_to = 0.0  # characters
        self._cuts = False

    def require_whole(self, request: Request, question: Question, row: Row) -> None:
        """Raise if the server read too few tokens for this question, by itself or beside the seat's earlier ones."""
        tokens = row["prompt_tokens"] or 0
        if tokens < _SMALLEST_CONTEXT:
            return
        latest = request.seat.first_replies[-3:]
        if step := _steady_step(latest, row):
            too_few = tokens - latest[-1]["prompt_tokens"] < 0.9 * step - 1
        else:
            pieces = _pieces(question)
            if pieces.total() > 1.3 * tokens:
                raise _cut(tokens)
            too_few = tokens % 1024 == 0  # a context's usual size, which shows a cut with nothing to compare it to
            earlier = request.seat.longest_and_latest()
            too_few |= any(_grew_too_little(old.question(), old_row, pieces, row) for old, old_row in earlier)
        if too_few:
            self._confirm(question, tokens)

    def _confirm(self, question: Question, tokens: int) -> None:
        """A gateway's providers count one prompt differently. Only a full context stops a longer one's count too."""
        size = len(question.text)
        with self._confirming:
            if size > self._whole_up_to and not self._cuts:
                growth = self._growth(question, tokens)
                self._cuts = growth < 1.15
                if not self._cuts:
                    self._whole_up_to = size * min(growth, 1.5)
            if self._cuts and size > self._whole_up_to:
                raise _cut(tokens)

    def _growth(self, question: Question, tokens: int) -> float:
        """The factor by which the count grows, when the prompt is made half as long again."""
        *before, last = question.messages
        text = self._system + question.text
        longer = [*before, last | {"content": f"{last['content']}\n{text[len(text) // 2 :]}"}]
        try:
            return (self._ask(question._replace(messages=longer))["prompt_tokens"] or 0) / tokens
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


def _grew_too_little(old_question: Question, old_row: Row, pieces: Counter[str], row: Row) -> bool:
    """A prompt may change in any way. But a piece added takes a token, and one removed frees at most its bytes."""
    if not old_row["prompt_tokens"] or old_row["provider"] != row["provider"]:
        return False
    old_pieces = _pieces(old_question)
    freed = sum((len(piece.encode(errors="replace")) + 2) * count for piece, count in (old_pieces - pieces).items())
    least = (pieces - old_pieces).total() - freed
    return least >= 2 and row["prompt_tokens"] - old_row["prompt_tokens"] < 0.75 * least - 1


def _pieces(question: Question) -> Counter[str]:
    pieces: Counter[str] = Counter()
    for message in question.messages:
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
