"""Each link in the manual leads somewhere, and each option that it names exists."""

import re
import tomllib

import pytest
from manual import FILES, blocks_of, prose_of
from program import REPOSITORY

REFERENCE = (REPOSITORY / "docs/reference/options.md").read_text()
KEYS = set(re.findall(r"^(?:\| |### )`\[*([\w.]+)", REFERENCE.replace(".N.", "."), re.MULTILINE))
SECTIONS = "|".join({key.split(".")[0] for key in KEYS})
TABLES = {key[:dot] for key in KEYS for dot in range(len(key)) if key[dot] == "."}
# These tables also take the options of the section that they are in.
NESTED = re.compile(r"(\.(group|weight_decay|extra|phase(\.linear)?|mix|eval_set))+(?=\.)")
# A table of options may also show the names of components and the words of a choice.
TAKEN = re.findall(r"^## `\w+ (\S+)`|\| ([\w, ]+ or \w+) \| [^|]* \|$", REFERENCE, re.MULTILINE)
WORDS = set(re.findall(r"\w+", " ".join(map("".join, TAKEN))))
# Columns with these headings hold another program's names.
OTHERS = re.compile("TRL|Axolotl|torchtitan|MaxText|Model Zoo")
# Those of the plugins that the reader writes.
OWN_OPTIONS = {"first-plugin": {"optimizer.beta"}}
FILE_NAME = re.compile(r"\.(json|jsonl|toml|safetensors|md|h|cpp|so|py|mdl|txt|gguf)$")


def our_part_of(text):
    """Gives each line, or cell of a table, with the heading of its column."""
    headings = None
    for line in text.splitlines():
        if not line.startswith("|"):
            headings = None
            yield "", line
            continue
        cells = re.split(r"(?<!\\)\|", line)
        headings = headings or cells
        yield from (one for one in zip(headings, cells, strict=False) if not OTHERS.search(one[0]))


def keys_in(table, prefix=""):
    for name, value in table.items():
        inner = [
            one for one in (value if isinstance(value, list) else [value]) if type(one) is dict
        ]
        key = prefix + name
        if key not in TABLES or not inner:
            yield key
            continue
        for one in inner:
            chosen = f"{one.pop('name')}." if key == "transform" and "name" in one else ""
            yield from keys_in(one, f"{key}.{chosen}")


def exists(name):
    """A name may leave out the tables that it is in."""
    forms = (name, NESTED.sub("", name), re.sub(r"\w+$", "NAME", name) if "." in name else name)
    return any(f".{key}".endswith(f".{form}") for key in KEYS | TABLES for form in forms)


def unknown_options(text):
    named = {key for block in blocks_of(text, "toml") for key in keys_in(tomllib.loads(block))}
    for heading, part in our_part_of(text.replace(".N.", ".")):
        named.update(re.findall(rf"(?:`\[*|--)((?:{SECTIONS})(?:\.[a-z_][a-z0-9_]*)+)", part))
        if re.match(r" (Further o|O)ption", heading):
            named.update(re.findall(r"`([a-z][\w.]*)(?:`| =)", re.sub(r"\(.*?\)", "", part)))
    return {name for name in named - WORDS if not (exists(name) or FILE_NAME.search(name))}


def test_a_wrong_name_is_found_wherever_it_stands():
    page = """
`run.stepz`, `run.steps`, `run.json` and `trainer --data.trian=a`

| Options | TRL |
|---|---|
| `orthogonalise`, `momentum` | `model.theirs` |

```toml
[[optimizer.group]]
lr_scale = 1
rate = 1
```
"""
    wrong = {"run.stepz", "data.trian", "orthogonalise", "optimizer.group.rate"}
    assert unknown_options(page) == wrong


@pytest.mark.parametrize("page", FILES, ids=lambda page: page.stem)
def test_each_option_exists(page):
    assert unknown_options(page.read_text()) == OWN_OPTIONS.get(page.stem, set())


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", FILES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page.read_text())):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readme_lists_each_page():
    listed = re.findall(r"\]\(([\w/-]+\.md)\)", FILES[0].read_text())
    assert {REPOSITORY / name for name in listed} == set(FILES[1:])
