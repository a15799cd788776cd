"""What a model call cost, from the prices that ship with genai-prices. An unknown price is None, never 0."""

from functools import lru_cache
from typing import TYPE_CHECKING

from sparring.traffic.codecs import ModelReply, ModelRequest, Tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


def cost_of(request: ModelRequest, reply: ModelReply, url: str) -> float | None:
    """In US dollars. The name in the reply comes first, as a request may name only an alias or a deployment."""
    tokens = reply.tokens
    if tokens is None:
        return None
    if tokens.cost is not None:
        return tokens.cost
    address = url.partition("?")[0]
    # Bedrock's price depends on the region in the requested name, which a reply leaves out.
    names = (request.model, reply.model) if request.path.startswith("/model/") else (reply.model, request.model)
    for name in names:
        if name and (listing := _listing(name, address, request.codec.name)):
            return _price(*listing, tokens)
    return None


@lru_cache(maxsize=1024)
def _listing(model: str, url: str, format: str) -> "tuple[Provider, ModelInfo] | None":
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:  # it comes with the model extras
        return None
    prices = get_snapshot()
    try:
        try:
            provider = prices.find_provider(None, None, url)
        except LookupError:  # a gateway or a mock, so only the model's name says who is behind it
            provider = prices.find_provider(model, "aws" if format == "bedrock" else None, None)
        return prices.find_provider_model(model, provider, None, None)
    except LookupError:
        return None


def _price(provider: "Provider", model: "ModelInfo", tokens: Tokens) -> float | None:
    from genai_prices import Usage

    counts = {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_tokens": tokens.cache_read,
        "cache_write_tokens": tokens.cache_write,
        "cache_write_1h_tokens": tokens.cache_write_1h,
    }
    try:
        price = model.calc_price(Usage(**{unit: count for unit, count in counts.items() if count}), provider)
    except (ValueError, TypeError):  # counts that contradict each other, or a unit that an older release lacks
        return None
    # A model that is listed with no rates comes to 0.
    return float(price.total_price) if price.total_price or not (tokens.input or tokens.output) else None
