"""The manual's pages, and what they show."""

import re
import textwrap

from program import REPOSITORY

FILES = [REPOSITORY / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
FILES += sorted((REPOSITORY / "docs").glob("*/*.md"))


def blocks_of(text, languages):
    found = re.findall(rf"```(?:{languages})\n(.*?)```", text, re.DOTALL)
    return [textwrap.dedent(block) for block in found]


def prose_of(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)
