"""The pages of the manual, and their headings and blocks of code."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "tests/README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = r"(?ms:^ *``` *(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```$)"
HEADING = r"(?m:^#+ (?P<heading>.+))"


def name_of(page):
    return str(page.relative_to(ROOT))


def headings_and_blocks(page):
    return re.finditer(f"{FENCE}|{HEADING}", page.read_text(encoding="utf-8"))


def anchor_of(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
