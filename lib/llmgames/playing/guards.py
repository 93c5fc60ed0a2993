"""Signs that replies are not independent draws, or that asking on would waste money."""

from collections import deque
from collections.abc import Iterable

from llmgames.errors import StudyError
from llmgames.models.services import DIALECTS
from llmgames.storage.store import Row

_RECENT, _FEWEST_READABLE = 50, 5


def repeated_ids(response_ids: Iterable[object]) -> int:
    """How many replies bear an earlier one's id, as those from a response cache do."""
    long_ids = [name for name in response_ids if isinstance(name, str) and len(name) > DIALECTS["longest_chance_id"]]
    return len(long_ids) - len(set(long_ids))


def cut_by_another_cap(answer: Row) -> StudyError:
    length = f" after {answer['completion_tokens']:,} tokens" if answer["completion_tokens"] else ""
    return StudyError(
        f"the reply was cut{length} by a cap that you did not set, and is kept in the ledger. Drawing again would "
        "lose the moves that take longest to reach. Raise the server's own cap or context, or set a max_tokens that "
        "leaves room for the thinking, which starts a new experiment."
    )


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
            return f"{said} The token cap cut it off: raise max_tokens, since thinking counts against it."
        if row["reasoning"] and not row["reply"].strip():
            return (
                f"{said} All that it wrote is in the reasoning field, which is never read as a move. "
                "Turn the model's thinking off, or mend the server's reasoning parser."
            )
        return f"{said} Ask for a single move in a system prompt, or choose another model."
