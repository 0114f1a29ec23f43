"""Hashes that are the same in every process and on every machine."""

import hashlib

import orjson

# The widest range that every supported server takes as a fixed seed.
SEED_RANGE = 2**31 - 1


def digest(value: object) -> str:
    """The SHA-256 of a JSON value. The order of keys does not matter."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()


def stable_seed(*parts: object) -> int:
    text = "\x1f".join(map(str, parts))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) % SEED_RANGE
