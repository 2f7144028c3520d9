"""No string or comment in core/ names a built-in component, or one of its options."""

import re

from program import REPOSITORY, trainer

# These belong to a kind's interface: the core honours them in anyone's component.
STANDARD_KEYS = {
    "checkpoint.dir",
    "checkpoint.every",
    "model.vocab_size",
    "optimizer.lr",
    "optimizer.weight_decay",
}
# Names that are ordinary words too. They count only where they choose a component.
WORDS = {"constant", "cpu", "files", "linear", "reference", "sequence", "step"}
STRING_OR_COMMENT = re.compile(r"""'(?:\\.|[^'\\])'|R"\(.*?\)"|"(?:\\.|[^"\\])*"|//.*""")


def built_in():
    """The components' names, and the keys that only they declare."""
    page = trainer("plugins", "--markdown").stdout
    names, keys, of_core = {"cuda"}, set(), set()  # Only one flavour builds that backend.
    for topic in re.split(r"^(?=#+ `(?:\[\w+\]|\w+ \S+)`$)", page, flags=re.MULTILINE)[1:]:
        name = re.match(r"#+ `(?:\w+ (\S+)|.*)`", topic)[1]
        (keys if name else of_core).update(re.findall(r"^\| `(\S+)`", topic, re.MULTILINE))
        names |= {name} if name else set()
    return names, keys - of_core - STANDARD_KEYS, of_core | STANDARD_KEYS


def pattern():
    names, keys, allowed = built_in()
    assert {"adamw", "lora"} <= names and {"model.sliding_window", "data.train"} <= keys
    # Options are also read without their section, and a name of several words is no accident.
    bare = {key.split(".", 1)[1] for key in keys} - {key.split(".", 1)[1] for key in allowed}
    anywhere = keys | (names - WORDS) | {name for name in bare if "_" in name}
    chosen = "|".join(names & WORDS)
    return re.compile(
        rf"(?<![\w.])({'|'.join(map(re.escape, anywhere))})(?!\w)"
        rf"|name(?:=| = |\", )\W*({chosen})\b"
    )


def mentions(source, forbidden):
    for number, line in enumerate(source.splitlines(), 1):
        text = ", ".join(STRING_OR_COMMENT.findall(line))
        if not line.startswith("#include") and (found := forbidden.search(text)):
            yield number, found[1] or found[2]


def test_the_core_names_no_built_in_plugin():
    forbidden = pattern()
    planted = 'f("model.max_positions");\nis("name", "files");\ng("keep_best_mode");  \n// lora'
    assert [number for number, _ in mentions(planted, forbidden)] == [1, 2, 3, 4]

    sources = [file for file in (REPOSITORY / "core").rglob("*") if file.suffix in (".h", ".cpp")]
    found = [
        f"{file.relative_to(REPOSITORY)}:{number}: {word}"
        for file in sources
        for number, word in mentions(file.read_text(), forbidden)
    ]
    assert sources and not found, "\n".join(found)
