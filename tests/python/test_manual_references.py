"""What the manual points to exists: the targets of its links, and the messages that it quotes."""

import re

from manual import FENCE, PAGES, ROOT, anchor_of, headings_and_blocks, name_of


def anchors_of(page):
    return {anchor_of(match["heading"]) for match in headings_and_blocks(page) if match["heading"]}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)]+)\)", re.sub(FENCE, "", page.read_text("utf-8")))
        if "://" not in link
    ]
    assert links
    assert [f"{name_of(p)}: {link}" for p, link in links if not leads_somewhere(p, link)] == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").partition("| I want to |")[2]
    assert [name for name in map(name_of, PAGES[1:]) if f"]({name})" not in table] == []


def text_of_sources():
    """With the string literals that go on in the next line joined."""
    patterns = ("python/evenstep/**/*.py", "src/**/*.[ch]", "src/**/*.cu", "cmake/*.cmake")
    text = "".join(path.read_text("utf-8") for each in patterns for path in ROOT.glob(each))
    return re.sub(r"""["']\n *f?["']""", "", text)


def test_troubleshooting_quotes_real_messages():
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    tables = re.findall(r"^\| Message \|.*\n.*\n((?:\|.*\n)+)", page, re.M)
    messages = [row.split("`")[1] for table in tables for row in table.splitlines()]
    assert messages
    sources = text_of_sources()
    patterns = {each: ".*".join(map(re.escape, each.strip(". ").split("..."))) for each in messages}
    assert [each for each, pattern in patterns.items() if not re.search(pattern, sources)] == []
