"""Which rows are related, and a split that keeps related rows on one side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from protocol.bfcl.rows import Row
from protocol.bfcl.sources import short_id
from protocol.bfcl.splits import STANDARD_SIZES, Split, SplitRule, in_rank_order, request_key, stratified
from protocol.errors import UsageError


def draw_related_split(rows: Iterable[Row], rule: SplitRule) -> Split:
    """Deals whole families of related rows to the three sides, then samples each side by category."""
    ranked = in_rank_order(rows, rule.seed)
    families, given = families_of(ranked), rule.given_sizes
    if len(families) < len(STANDARD_SIZES):
        raise UsageError(f"a job needs 3 unrelated rows or more; these {len(ranked)} rows hold {len(families)}")
    # A side gives one row of each family before a second of any, as intervals take rows to be independent.
    place = {row.id: n for family in families for n, row in enumerate(in_rank_order(family, rule.seed))}
    spread = sorted(ranked, key=lambda row: place[row.id])
    # The standard shares come first, so that asking for fewer train rows leaves the test rows as they are.
    for shares in (STANDARD_SIZES, _fitted_shares(given, len(ranked))):
        side_of = _deal(families, shares)
        sides = {part: [row for row in spread if side_of[row.id] == part] for part in STANDARD_SIZES}
        if all(len(sides[part]) >= size for part, size in given.items()):
            break
    else:
        asked = ", ".join(f"{part}_size={size}" for part, size in given.items())
        raise UsageError(
            f"{len(ranked)} rows in {len(families)} families of related rows are too few for {asked}; "
            "lower the sizes, or set them to null to have them chosen"
        )
    parts = {part: stratified(side, min(rule.sizes[part], len(side))) for part, side in sides.items()}
    if rule.kind == "large":
        searched = {row.id for row in parts["train"] + parts["validation"]}
        free = {row.id for family in families if not any(row.id in searched for row in family) for row in family}
        parts["test"] = [row for row in ranked if row.id in free]
    return {part: [row.id for row in chosen] for part, chosen in parts.items()}


def ties(row: Row) -> set[tuple[str, str]]:
    """Two rows are related if they have one of these in common."""
    return {("id", short_id(row.id)), ("request", request_key(row)), *([("group", row.group)] if row.group else [])}


def unrelated_to(seen: Iterable[Row], rows: Iterable[Row], *, by_id: bool = True) -> list[Row]:
    taken = {tie for row in seen for tie in ties(row) if by_id or tie[0] != "id"}
    return [row for row in rows if taken.isdisjoint(ties(row))]


def families_of(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows that are related, directly or through others, in the order of each family's first row."""
    holders: dict[tuple[str, str], list[Row]] = defaultdict(list)
    ties_by_id = {row.id: sorted(ties(row)) for row in rows}
    for row in rows:
        for tie in ties_by_id[row.id]:
            holders[tie].append(row)
    families, placed = [], set()
    for first in rows:
        if first.id in placed:
            continue
        family = [first]
        placed.add(first.id)
        for member in family:  # It grows as relatives are found.
            for relative in (row for tie in ties_by_id[member.id] for row in holders.pop(tie, ())):
                if relative.id not in placed:
                    placed.add(relative.id)
                    family.append(relative)
        families.append(family)
    return families


def _deal(families: Sequence[Sequence[Row]], shares: Mapping[str, float]) -> dict[str, str]:
    """Each family goes to the side that is furthest behind its share. Lone rows come last and even it out."""
    held = dict.fromkeys(shares, 0)
    side_of = {}
    for family in sorted(families, key=lambda family: (len(family) == 1, family[0].category)):
        side = min(shares, key=lambda part: (held[part] > 0, (held[part] + 0.5) / shares[part]))
        held[side] += len(family)
        side_of.update({row.id: side for row in family})
    return side_of


def _fitted_shares(given: Mapping[str, int], rows: int) -> dict[str, float]:
    """The given sizes, and the rows that they leave in the standard proportions."""
    automatic = {part: size for part, size in STANDARD_SIZES.items() if part not in given}
    left, total = max(rows - sum(given.values()), 1), sum(automatic.values())
    return {part: given.get(part) or left * size / total for part, size in STANDARD_SIZES.items()}
