"""A `local:` model: an endpoint that this process serves, and holds to the form of reply that is wanted."""

import warnings
from typing import Any

from llmgames.errors import StudyError
from llmgames.models import wire
from llmgames.models.endpoint import Endpoint
from llmgames.models.failures import CONTEXT_FIX
from llmgames.models.grammars import grammar_for
from llmgames.models.manner import ROUNDED, manner_of
from llmgames.models.model import Model, path_of, split_precision
from llmgames.models.notes import TUNED, tuning_in
from llmgames.models.prices import Pricing
from llmgames.models.question import Question, Row

# llama.cpp's own defaults delete rare moves.
_NEUTRAL = {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
# A constrained model's moves can rank far below the words that it would rather say.
_CANDIDATES = {"logprobs": True, "top_logprobs": 200}
# A small model may never end a reply, so free ones have a cap, and one that reaches it stops play.
_FREE_TOKENS, _USUAL_TOKENS = 2048, 512


class Embedded(Endpoint):
    slots = 1  # until the engine says otherwise
    may_cut_prompts = False
    template_tokens = 30  # SmolLM2's template adds a system message

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.pricing = Pricing(model.price or {"input": 0, "output": 0})
        self.pricing.source = "your price" if model.price else "free, on this computer"
        self.room_for_text = model.max_tokens or _USUAL_TOKENS
        self._defaults = {}

    def follow(self, settings: dict[str, Any]) -> None:
        super().follow(settings)
        if manner_of(self.model.identity, settings).get("precision") == ROUNDED:
            self.way.fields["precision"] = ROUNDED

    def departures(self) -> list[str]:
        rounded = "precision" in self.way.fields and not split_precision(self.model.name)[1]
        return [f"rounded to {ROUNDED}, where new studies have the published precision"] * rounded

    def load(self) -> None:
        with warnings.catch_warnings():  # the Hub's client imports this, which in Jupyter asks for widgets
            warnings.filterwarnings("ignore", "IProgress not found")
            import tqdm.auto  # noqa: F401
        from llmgames.models.engine import engine_for

        self._engine = engine_for(self.model.name, self.way.fields.get("precision"))
        self.served_model, self.slots = self._engine.served_model, self._engine.slots

    @property
    def _url(self) -> str:
        return self._engine.url

    def check(self) -> None:
        """It needs no key. A tuned model's folder must still hold the model that was named."""
        named, found = self.model.endpoint or "", tuning_in(path_of(self.model.name))
        if named != (found or "") and (found or named.startswith(TUNED)):
            raise StudyError(
                f"The folder of {self.model.name} holds {found or 'no tuned model'}, not {named or 'the one named'}, "
                "so only stored replies can be replayed. To play more, tune a model and make a new lg.Model of it."
            )

    def secrets(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._engine.key}"}

    def make_room(self, longest: Question) -> None:
        engine = self._engine
        prompt = engine.count_tokens(wire.messages(self.model, longest)) + 1
        cap = self.fields(longest, 0)["max_tokens"] or 0
        needed = prompt + (cap if self.capped_by_user else min(cap, _USUAL_TOKENS))
        if needed > engine.longest_context:
            raise StudyError(
                f"it needs {needed:,} tokens, and the model's context holds {engine.longest_context:,}. {CONTEXT_FIX}"
            )
        # A follow-up question comes after the reply.
        engine.make_room(min(prompt + cap + _USUAL_TOKENS, engine.longest_context))

    def same_model(self, stored: str, served: str) -> bool:
        return self._engine.same_weights(stored)

    def fields(self, question: Question, seed: int) -> dict[str, Any]:
        model, extra = self.model, dict(self.model.extra_body or {})
        if question.reading:
            extra = wire.for_reading(extra)
        elif question.wants == "text":
            extra.pop("grammar", None)  # it describes the last reply
        free = "grammar" in extra or question.wants in ("text", "fields")
        held_to_fields = question.wants == "fields" and "grammar" not in extra
        grammar, longest = (None, _FREE_TOKENS) if free else grammar_for(question)
        return {
            "temperature": model.temperature,
            "top_p": model.top_p,
            "seed": seed,
            "max_tokens": longest if question.reading else model.max_tokens or longest,
            **_NEUTRAL,
            **(_CANDIDATES if question.wants == "move" and not question.reading else {}),
            "grammar": grammar,
            "json_schema": question.schema if held_to_fields else None,
            "chat_template_kwargs": None if "grammar" in extra else {"enable_thinking": False},  # it would use the cap
            **extra,
        }

    def _answer(self, body: Any, question: Question, settings: dict[str, Any], started: float) -> Row:
        answer = super()._answer(body, question, settings | self._engine.kept, started)
        return answer | {"served_model": self.served_model, "fingerprint": None}
