"""The styles in which variants are written. None touches the answer's format, which the team fixes."""

from random import Random

from protocol.hashing import stable_seed

OPTIONS = 10
DIMENSIONS = {
    "Reasoning": (
        "go step by step",
        "decide directly, with little deliberation",
        "reason from the request towards the functions",
        "reason backwards from the result the user wants",
        "rule out the options that do not fit",
        "ask and answer a few short questions",
        "think like a programmer reading an API reference",
        "weigh the two likeliest readings",
        "rest each decision on words of the request",
        "draft first, then correct",
    ),
    "Layout of the prompt": (
        "flowing paragraphs",
        "numbered steps",
        "a checklist",
        "short sections under headings",
        "what to do, then what to avoid",
        "the goal, then the rules",
        "if-then rules",
        "questions with their answers",
        "rules in order of importance",
        "a principle and one invented illustration",
    ),
    "Depth": (
        "attend to the essentials alone",
        "consider every parameter in turn",
        "go deep only where the request is ambiguous",
        "look inside nested objects and lists",
        "treat simple requests quickly and compound ones with care",
        "give most attention to the choice of function",
        "give most attention to the values",
        "give most attention to the number of calls",
        "take an overview before the details",
        "consider edge cases",
    ),
    "Verification": (
        "confirm that names are spelled exactly",
        "confirm that nothing required is missing",
        "confirm the type of each value",
        "confirm units and scales",
        "confirm that values are among those allowed",
        "trace each value to its source",
        "confirm that nothing surplus was added",
        "confirm the formats of dates and places",
        "confirm that each value belongs to the right item",
        "verify only what is in doubt",
    ),
    "Reading the request": (
        "take it literally",
        "find the user's goal first",
        "pick out every name and number",
        "notice implied constraints",
        "separate background from what is asked",
        "watch for words such as each, both and also",
        "resolve references to things said earlier",
        "keep quoted text exactly as written",
        "notice negations and exceptions",
        "restate it in one sentence",
    ),
    "Decomposition": (
        "one part for each action asked for",
        "one part for each item acted on",
        "follow the order of the request",
        "group the parts by the function they need",
        "settle what is to be done before the values",
        "separate shared values from those of one part",
        "count the parts before working on any",
        "spell out every combination that is asked for",
        "split only when one call cannot do it all",
        "note which parts depend on others",
    ),
    "Error to guard against": (
        "invented values",
        "a part of the request left out",
        "similar functions confused",
        "numbers given as text",
        "percentages confused with fractions",
        "optional parameters set without cause",
        "the same call made twice",
        "arguments swapped",
        "a single value where a list is wanted",
        "a function used although it does not fit",
    ),
    "Last check": (
        "reread the request",
        "count the parts covered",
        "imagine the calls being run",
        "look for the likeliest mistake",
        "read the result as its next reader will",
        "turn the result back into a request and compare",
        "remove whatever has no support",
        "compare copied values letter by letter",
        "check that the parts agree with each other",
        "change nothing without a concrete reason",
    ),
    "Strategy": (
        "prefer the most specific fit",
        "do the least that fully serves the request",
        "put completeness first",
        "let documented examples guide the form of values",
        "keep the user's own wording",
        "leave defaults alone",
        "settle the certain parts first",
        "settle the hardest part first",
        "trust the request over any second-hand account of it",
        "choose the most ordinary reading",
    ),
    "Length of the prompt": (
        "about 40 words",
        "about 60 words",
        "about 80 words",
        "about 100 words",
        "about 130 words",
        "about 160 words",
        "about 200 words",
        "about 250 words",
        "a little shorter than the present prompt",
        "a little longer than the present prompt",
    ),
}


def style(seed: int, role: str, number: int) -> dict[str, str]:
    """One option of each dimension. The first ten styles use every option once, and later ones are random."""
    if number < OPTIONS:
        return {name: options[(number + 3 * n) % OPTIONS] for n, (name, options) in enumerate(DIMENSIONS.items())}
    random = Random(stable_seed(seed, "style", role, number))
    return {name: random.choice(options) for name, options in DIMENSIONS.items()}


def style_direction(seed: int, role: str, number: int) -> str:
    lines = (f"- {name}: {option}" for name, option in style(seed, role, number).items())
    lead = "Give the prompt a structure of its own, and have the agent work in this style as far as its duty allows:"
    return "\n".join([lead, *lines])
