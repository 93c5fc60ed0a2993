"""What tokens cost. An unknown price is None, never zero."""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from llmgames.models.services import owner_of, plain_name, service_at


class Pricing:
    """One model's price: its `rates` if it has any, or else the list price of that name at that address and tier."""

    def __init__(self, rates: Mapping[str, float] | None, name: str = "", address: str = "", tier: Any = None) -> None:
        self._rates, self._name = rates, plain_name(name)
        self._tier = owner_of(self._name).get("tiers", {}).get(str(tier), tier)
        self._address = service_at(address).get("url", address)
        self.free = rates is not None and not any(rates.values())

    def dollars(self, prompt: int, cached: int, completion: int, written: int = 0, tier: Any = None) -> float | None:
        """The cost of one request, at the `tier` that served it. The cache's tokens are among the prompt's."""
        cached = min(cached, prompt)
        written = min(written, prompt - cached)
        if self._rates is None:
            tier = str(tier or self._tier or "")
            listed = self.known and _listed(self._name, self._address, tier, prompt, cached, completion, written)
            return float(listed.total_price) if listed else None
        tokens = {"input": prompt - cached - written, "cached": cached, "cache_write": written, "output": completion}
        cost = sum(self._rates.get(rate, self._rates["input"]) * count for rate, count in tokens.items()) / 1e6
        return cost if math.isfinite(cost) else None

    @cached_property
    def known(self) -> bool:
        return self._rates is not None or _listed(self._name, self._address) is not None

    @cached_property
    def source(self) -> str:
        if self._rates is not None:
            return "your price"
        listed = _listed(self._name, self._address)
        return "unknown price" if listed is None else f"{listed.provider.name}'s list price, from genai-prices"


@lru_cache(maxsize=4096)  # searching the table is slow, and one-shot replies are much alike
def _listed(
    name: str, address: str, tier: str = "", prompt: int = 1, cached: int = 0, completion: int = 0, written: int = 0
) -> Any:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=prompt, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=completion
    )
    # A proxy passes on the price of a model that only its maker can host. An open model's name tells nothing.
    for url in [address, None] if owner_of(name) else [address]:
        try:
            return genai_prices.calc_price(usage, name, provider_api_url=url, price_context={"service_tier": tier})
        except LookupError:
            continue
    return None
