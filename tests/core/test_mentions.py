import random
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from flowbound.core.mentions import MAX_WOKEN, by_agent, by_person, completions

AGENTS = ["alice", "Alicia", "hostess", "Ilgın", "İpek", "defne", "code", "code-reviewer", "हिंदी", "maryland"]
MEMBERS = ["ada", "alice", "mary-jane", "mert"]
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def person(text):
    return by_person(text, AGENTS, MEMBERS)


def woken(text, agents=AGENTS):
    return list(by_agent(text, "alice", agents, MEMBERS).agents)


@pytest.mark.parametrize(
    ("text", "agents", "members", "rest"),
    [
        ("@alice mail sam@host.com", ["alice"], [], "mail sam@host.com"),
        ("@ılgın and @ipek", ["Ilgın", "İpek"], [], "and"),
        ("@ILGIN @İPEK'e sor", ["Ilgın", "İpek"], [], "'e sor"),
        (unicodedata.normalize("NFD", "@İpek gel"), ["İpek"], [], "gel"),
        ("@हिं नमस्ते", ["हिंदी"], [], "नमस्ते"),
        ("ask @ali, @ALICIA and @alice again", ["alice", "Alicia"], [], "ask and again"),
        ("@defne, @code do x, y", ["defne", "code"], [], "do x, y"),
        ("@defne,@code: do x", ["defne", "code"], [], "do x"),
        ("@defne, @code,", ["defne", "code"], [], ""),
        ("@defne :) @code/@ada", ["defne", "code"], ["ada"], ":) /"),
        (
            "https://x.io/@defne x.io/a?b=@ada (http://x)@code",
            ["code"],
            [],
            "https://x.io/@defne x.io/a?b=@ada (http://x)",
        ),
        ("@code-reviewer go", ["code-reviewer"], [], "go"),
        ("@code-reviewer-now", ["code-reviewer"], [], "-now"),
        ("@code-monkey", ["code"], [], "-monkey"),
        ("@mary-jane @mary @ad", ["maryland"], ["mary-jane", "ada"], ""),
        ("@a", ["alice"], [], ""),
        ("(@defne)\n    indented", ["defne"], [], "()\n    indented"),
        ("@nobody @ @-defne ş@defne @alices", [], [], "@nobody @ @-defne ş@defne @alices"),
    ],
)
def test_a_persons_mentions(text, agents, members, rest):
    found = person(text)
    assert (list(found.agents), list(found.members), found.rest) == (agents, members, rest)


@pytest.mark.parametrize(
    "text",
    [
        "**@defne**",
        "_@defne_",
        "(@DEFNE)",
        "> - @defne's turn",
        "done—@defne.",
        "```\n@code\n```\n@defne",
        "好的，@defne",
        "```\n@code\n   ```\n@defne",
        "1. a\n   - b\n     ```\n     @code\n     ```\n@defne",
        "> ```\n> @code\n> ```\n@defne",
        "a lone ` and @defne",
        "`` ` `` @defne `x`",
        "a `tick\n\n@defne and` another",
        "@alice @defne @defne",
    ],
)
def test_an_agent_wakes(text):
    assert woken(text) == ["defne"]


@pytest.mark.parametrize(
    "text",
    [
        "pip install foo@1.2",
        "pkg/@defne",
        "x@defne",
        "a,@defne",
        "a;@defne",
        "x_@defne",
        "@@defne",
        "`@defne`",
        "``a ` @defne``",
        "`x`@defne",
        "@def",
        "@defne-two",
        "@defnes",
        "```python\n@defne\n```",
        "~~~\n```\n@defne\n~~~",
        "````\n```\n@defne\n````",
        "```md\n1. Run:\n    ```\n    @defne\n    ```\n```",
        "```\n\t```\n@defne",
        "> ```\n>     ```\n> @defne",
        "- ```\n  @defne\n  ```",
        "- > ~~~\n  > @defne",
        "```\n> ```\n@defne",
        "- a stray `\n- and `x @defne`",
        "# A stray `\nand `x @defne`",
        "an escaped \\` and `x @defne`",
        "`x\f\f @defne`",
        "```\r\n@defne\r\n```\r\n",
        "```\nnever closed\n\n@defne",
        "see ```never closed\n\n@defne",
    ],
)
def test_an_agent_wakes_nobody(text):
    assert woken(text) == []


def test_an_agent_wakes_only_the_first_three_and_no_name_that_fits_two():
    assert woken("@alice @code-reviewer @ipek @ipek @nobody @code @defne") == ["code-reviewer", "İpek", "code"]
    assert woken("@dev @Dev @qa", ["dev", "Dev", "qa"]) == ["qa"]
    assert by_person("@dev @Dev", ["dev", "Dev"], []).agents == ("dev", "Dev")
    assert by_agent("@mert @mer @alice", "defne", AGENTS, MEMBERS).members == ("mert",)


def test_completion_ignores_case():
    assert completions("I", AGENTS) == ["Ilgın", "İpek"]


PIECES = ["@", "@", "`", "```", "~~~", "\n", "\n\n", " ", " ", "-", "_", "*", "/", "İ", "\u0307", *AGENTS, *MEMBERS]
soup = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=25).map("".join)
names = st.text(st.characters(categories=["Ll", "Lu", "Lo", "Nd"]), min_size=1, max_size=12).filter(
    lambda name: f"_{name}".isidentifier()
)


@seeded
@given(soup)
def test_any_text_gives_known_names_once_and_loses_only_mentions(text):
    lenient, strict = person(text), by_agent(text, "alice", AGENTS, MEMBERS)
    for found in (lenient, strict):
        assert sorted(found.agents) == sorted(set(found.agents) & set(AGENTS))
        assert sorted(found.members) == sorted(set(found.members) & set(MEMBERS))
    assert len(strict.agents) <= MAX_WOKEN
    assert "alice" not in strict.agents + lenient.members
    letters = iter(text)
    assert all(letter in letters for letter in lenient.rest)
    assert lenient.agents or lenient.members or lenient.rest == text.strip()


@seeded
@given(names, st.sampled_from([str, str.upper, str.lower]))
def test_any_name_is_reached_in_any_case(name, case):
    text = f"hello @{case(name)}, go"
    assert by_person(text, [name], []).agents == by_agent(text, "", [name], []).agents == (name,)


@seeded
@given(soup)
def test_nothing_in_or_after_an_open_fence_counts(text):
    assert woken(f"@defne\n{'~' * 100}\n{text}") == ["defne"]


def test_what_commonmark_calls_code_wakes_nobody():
    chance, parser, in_code = random.Random(7), MarkdownIt(), 0
    for _ in range(2000):
        pieces = chance.choices(["`", "``", "```", "~~~", "\n", "\n\n", "\n    ", " a ", "x"], k=chance.randint(0, 10))
        pieces.insert(chance.randint(0, len(pieces)), " @defne ")
        text = "".join(pieces)
        tokens = [token for block in parser.parse(text) for token in block.children or [block]]
        if any("@defne" in token.content + token.info for token in tokens if token.type in ("fence", "code_inline")):
            in_code += 1
            assert woken(text) == [], text
    assert in_code > 300
