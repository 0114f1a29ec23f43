"""The overlay: one delimited block of rules that ends every prompt."""

import re

from protocol.hashing import digest

_END = "[END OF TEAM RULES]"
_START = r"\[TEAM RULES v\d+ [0-9a-f]{10}\]"
_DELIMITER = re.compile(f"{_START}|{re.escape(_END)}")


def without_delimiters(rules: str) -> str:
    return _DELIMITER.sub("", rules).strip()


def split_overlay(prompt: str) -> tuple[str, str]:
    """A prompt's own text and its rules. A seed has some if an earlier job deployed it."""
    start = re.search(_START, prompt)
    if not start or _END not in prompt[start.end() :]:
        return prompt, ""
    rules, _, after = prompt[start.end() :].partition(_END)
    return (prompt[: start.start()].rstrip() + after).strip(), rules.strip()


def with_overlay(prompt: str, rules: str) -> str:
    """Any earlier overlay is replaced, so overlays never stack."""
    return f"{split_overlay(prompt)[0]}\n\n[TEAM RULES v1 {digest(rules)[:10]}]\n{rules}\n{_END}"
