"""The client for a `local:` model: a server that this process runs, and holds to the form of reply that is wanted."""

import warnings
from typing import Any

from llmgames.errors import StudyError
from llmgames.models import completions
from llmgames.models.client import Connections
from llmgames.models.failures import CONTEXT_FIX
from llmgames.models.grammars import grammar_for
from llmgames.models.model import ROUNDED, TUNED, Model, path_of, split_precision, tuning_in, variant_of
from llmgames.models.question import Question, Row
from llmgames.models.server import ServerClient
from llmgames.models.services import Pricing

# llama.cpp's own defaults delete rare moves.
_NEUTRAL = {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
# A constrained model's moves can rank far below the words that it would rather say.
_CANDIDATES = {"logprobs": True, "top_logprobs": 200}
# A small model may never end a reply, so free ones have a cap, and one that reaches it stops play.
_FREE_TOKENS = 2048


class EmbeddedClient(ServerClient):
    """Starts the model's engine when it connects, so that a replay needs no weights."""

    slots = 1  # until the engine says otherwise
    may_cut_prompts = False
    template_tokens = 30  # SmolLM2's template adds a system message

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.pricing = Pricing(model.price or {"input": 0, "output": 0})
        self.pricing.source = "your price" if model.price else "free, on this computer"
        self._overrides = {}
        self._precision: str | None = None  # if stored replies fix it

    def follow(self, played: Model, settings: dict[str, Any]) -> None:
        super().follow(played, settings)
        if variant_of(played.identity, settings).get("precision") == ROUNDED:
            self._precision = ROUNDED

    def departures(self) -> list[str]:
        if self._precision == split_precision(self.model.name)[1] or not self._precision:
            return []
        return [f"rounded to {ROUNDED}, where new studies have the published precision"]

    def check(self) -> None:
        """It needs no key. A tuned model's folder must still hold the model that was named."""
        named, found = self.model.endpoint or "", tuning_in(path_of(self.model.name))
        if named != (found or "") and (found or named.startswith(TUNED)):
            raise StudyError(
                f"The folder of {self.model.name} holds {found or 'no tuned model'}, not {named or 'the one named'}, "
                "so only stored replies can be replayed. To play more, tune a model and make a new lg.Model of it."
            )

    def connect(self, connections: Connections) -> None:
        with warnings.catch_warnings():  # the Hub's client imports this, which in Jupyter asks for widgets
            warnings.filterwarnings("ignore", "IProgress not found")
            import tqdm.auto  # noqa: F401
        from llmgames.models.local.engine import engine_for

        self._engine = engine_for(self.model.name, self._precision)
        self.served_model, self.slots = self._engine.served_model, self._engine.slots
        super().connect(connections)

    @property
    def _url(self) -> str:
        return self._engine.url

    def secrets(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._engine.key}"}

    def same_model(self, stored: str, served: str) -> bool:
        return self._engine.same_weights(stored)

    def require_room(self, question: Question) -> None:
        self._prompt_tokens(question)

    def _prompt_tokens(self, question: Question) -> int:
        """The length of the question's prompt. Raises if the model's context cannot hold it."""
        tokens, most = self._engine.count_tokens(completions.messages_for(self.model, question)), self._engine.longest
        if tokens >= most:
            raise StudyError(f"it needs {tokens:,} tokens, and the model's context holds {most:,}. {CONTEXT_FIX}")
        return tokens

    def ask(self, question: Question, seed: int) -> Row:
        reply_tokens = self.fields(question, seed)["max_tokens"] or _FREE_TOKENS
        with self._engine.slot(self._prompt_tokens(question) + reply_tokens + 1):
            return super().ask(question, seed)

    def fields(self, question: Question, seed: int) -> dict[str, Any]:
        model, extra = self.model, dict(self.model.extra_body or {})
        if question.reading:
            extra = completions.for_reading(extra)
        elif question.wants == "text":
            extra.pop("grammar", None)  # it describes the last reply
        is_ours = "grammar" not in extra  # the user's own grammar, or None for free replies, replaces ours
        has_grammar = is_ours and question.wants in ("move", "weights")
        grammar, longest = grammar_for(question) if has_grammar else (None, _FREE_TOKENS)
        return {
            "temperature": model.temperature,
            "top_p": None if question.reading else model.top_p,
            "seed": seed,
            "max_tokens": longest if question.reading else model.max_tokens or longest,
            **_NEUTRAL,
            **(_CANDIDATES if question.wants == "move" and not question.reading else {}),
            "grammar": grammar,
            "json_schema": question.schema if is_ours and question.wants == "fields" else None,
            "chat_template_kwargs": {"enable_thinking": False} if is_ours else None,  # thinking would use the cap
            **extra,
        }

    def _row(self, response: Any, usage: Row, question: Question, settings: dict[str, Any], started: float) -> Row:
        row = super()._row(response, usage, question, settings | self._engine.settings, started)
        return row | {"served_model": self.served_model, "fingerprint": None}
