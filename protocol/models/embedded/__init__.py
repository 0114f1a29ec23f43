"""A small real model, served on loopback like any other OpenAI-compatible server. Cheap to import."""

from protocol.models.embedded.lifetime import embedded_endpoint
from protocol.models.embedded.settings import SIZES, EmbeddedSettings

__all__ = ["SIZES", "EmbeddedSettings", "embedded_endpoint"]
