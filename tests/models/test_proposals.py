"""The proposal parser, and the fitting of a reflection request to the window."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.models.chat import Reply
from protocol.models.fitting import Evidence, fit, send_fitted
from protocol.models.proposals import HOW_TO_REPLY, MAX_PROPOSAL_CHARACTERS, Rejection, read_proposal
from protocol.team import Bundle

PROSE = st.text(st.characters(exclude_characters="<", exclude_categories=["Cs"]))
SOUP = st.lists(st.sampled_from(["<prompt>", "</prompt>", "<think>", "</think>", "\0", "\ufeff"]) | PROSE).map("".join)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply("<prompt>draft</prompt> or <prompt>\n final {x} \n</prompt>."), "final {x}"),
        (Reply("<think><prompt>draft</prompt></think>No idea."), Rejection.UNDELIMITED),
        (Reply("<prompt>never closed"), Rejection.UNDELIMITED),
        (Reply("<prompt>whole</prompt> but", truncated=True), Rejection.TRUNCATED),
        (Reply(overflow=True), Rejection.OVERFLOW),
        (Reply(HOW_TO_REPLY), Rejection.EMPTY),
        (Reply(f"<prompt>{'a' * (MAX_PROPOSAL_CHARACTERS + 1)}</prompt>"), Rejection.TOO_LONG),
    ],
)
def test_only_a_whole_delimited_proposal_is_used(reply, expected):
    assert read_proposal(reply) == expected


@given(thoughts=SOUP, before=PROSE, text=st.text("ab {}\n`", max_size=20), after=PROSE)
def test_a_proposal_is_found_whatever_surrounds_it(thoughts, before, text, after):
    reply = Reply(f"<think>{thoughts}</think>{before}<prompt>Do {text}.</prompt>{after}")
    assert read_proposal(reply) == f"Do {text}."


@given(SOUP)
def test_a_usable_proposal_holds_no_tag_and_survives_its_file(tmp_path_factory, text):
    if isinstance(proposal := read_proposal(Reply(f"<prompt>{text}</prompt>")), str):
        assert proposal and "<" not in proposal
        folder, bundle = tmp_path_factory.getbasetemp(), Bundle({"role": proposal})
        bundle.save(folder)
        assert Bundle.load(folder, ["role"]) == bundle


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=6), st.integers(1000, 9000))
def test_a_brief_fits_with_its_instructions_and_both_ends_of_every_field(lengths, room):
    fields = [Evidence(f"field {n}", f"head{n}{'x' * length}tail{n}") for n, length in enumerate(lengths)]
    text = fit(["First do this.", *fields, "Last do that."], room)
    assert len(text) <= room and text.startswith("First do this.") and text.endswith("Last do that.")
    assert all(f"field {n}:\nhead{n}" in text and f"tail{n}" in text for n in range(len(lengths)))


async def test_a_refused_brief_shrinks_its_longest_field_until_it_is_taken():
    async def send(text):
        return Reply(overflow=True) if len(text) > 3000 else Reply(text)

    brief = [Evidence("prompt", "p" * 500), Evidence("trace", "t" * 20_000)]
    reply = await send_fitted(brief, send, window=None, cap=100)
    assert "p" * 500 in reply.text and "t" * 500 in reply.text
