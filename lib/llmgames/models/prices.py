"""What tokens cost. An unknown price is None, never zero."""

import re
from functools import lru_cache
from typing import Any

from llmgames.models.model import Model

# Nobody can host these themselves, so a proxy passes on the maker's price. An open model's name tells nothing.
_CLOSED_MODELS = re.compile(r"gpt-\d|o\d|claude-|gemini-")


@lru_cache(maxsize=4096)  # searching the table is slow, and one-shot replies are much alike
def dollars(model: Model, prompt_tokens: int, cached_tokens: int, completion_tokens: int) -> float | None:
    """The cost of one request. Reasoning tokens are among the completion tokens."""
    cached_tokens = min(cached_tokens, prompt_tokens)
    if model.price:
        tokens = {"input": prompt_tokens - cached_tokens, "cached": cached_tokens, "output": completion_tokens}
        return sum(model.price[rate] * count for rate, count in tokens.items()) / 1e6
    if model.is_local:
        return 0.0
    listed = _listed(
        model, input_tokens=prompt_tokens, cache_read_tokens=cached_tokens, output_tokens=completion_tokens
    )
    return None if listed is None else float(listed.total_price)


def source(model: Model) -> str:
    if model.price:
        return "your price"
    if model.is_local:
        return "free, on this computer"
    listed = _listed(model, input_tokens=1)
    return "unknown price" if listed is None else f"{listed.provider.name}'s list price, from genai-prices"


def _listed(model: Model, **tokens: int) -> Any:
    import genai_prices

    for url in [model.address, None] if _CLOSED_MODELS.match(model.name) else [model.address]:
        try:
            return genai_prices.calc_price(genai_prices.Usage(**tokens), model.name, provider_api_url=url)
        except LookupError:
            continue
    return None
