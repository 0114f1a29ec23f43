"""The user's own rows: JSON Lines in BFCL's layout or in OpenAI's."""

from protocol.bfcl.own.files import read_rows

__all__ = ["read_rows"]
