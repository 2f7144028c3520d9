"""Runs muP's coordinate check with and without muP, and draws both for the manual."""

import argparse
import math
from pathlib import Path
from typing import Any

from program import REPOSITORY, json_from

WIDTHS = [128, 256, 512, 1024]
PANELS = {
    "Without muP": [],
    "With muP": ["--model.mup.base_width=128", "--model.mup.base_mlp_width=512"],
}
COLOURS = {
    "embeddings": "#e69f00",
    "residual streams": "#0072b2",
    "MLP branches": "#009e73",
    "logits": "#d55e00",
}
LEFT, TOP, WIDE, HIGH, GAP = 70, 36, 280, 260, 60
Record = dict[str, Any]


def measure(text: Path, flags: list[str]) -> list[Record]:
    check = ["check", "--coordinates", f"--widths={','.join(map(str, WIDTHS))}"]
    return list(json_from(*check, "--backend=cpu", f"--data.train={text}", *flags, seconds=None))


def kind_of(output: str) -> str:
    if output.startswith("layers"):
        return "residual streams" if output.endswith("[0]") else "MLP branches"
    return "logits" if output == "head" else "embeddings"


def label(x: float, y: float, text: object, anchor: str = "middle", colour: str = "black") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def draw_panel(title: str, records: list[Record], left: int, decades: range) -> list[str]:
    """Both axes are logarithmic."""

    def y_of(size: float) -> float:
        return TOP + HIGH * (decades[-1] - math.log10(size)) / (len(decades) - 1)

    places = {width: left + WIDE * index / (len(WIDTHS) - 1) for index, width in enumerate(WIDTHS)}
    middle = left + WIDE / 2
    parts = [label(middle, TOP - 14, title), label(middle, TOP + HIGH + 38, "width")]
    parts += [label(x, TOP + HIGH + 20, width) for width, x in places.items()]
    for size in (10.0**decade for decade in decades):
        parts.append(f'<path d="M{left} {y_of(size):.0f}h{WIDE}" stroke="#ddd"/>')
        parts.append(label(left - 8, y_of(size) + 4, f"{size:g}", "end"))
    for record in records:
        points = " ".join(f"{x:.0f},{y_of(record[str(width)]):.1f}" for width, x in places.items())
        colour = COLOURS[kind_of(record["output"])]
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
    return parts


def draw(panels: dict[str, list[Record]]) -> str:
    sizes = [one[str(width)] for records in panels.values() for one in records for width in WIDTHS]
    decades = range(math.floor(math.log10(min(sizes))), math.ceil(math.log10(max(sizes))) + 1)
    wide, high = LEFT + len(panels) * (WIDE + GAP) - GAP // 2, TOP + HIGH + 76
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{wide}" height="{high}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{wide}" height="{high}" fill="white"/>',
        f'<g transform="rotate(-90)">{label(-TOP - HIGH / 2, 20, "root mean square")}</g>',
    ]
    for index, (title, records) in enumerate(panels.items()):
        parts += draw_panel(title, records, LEFT + index * (WIDE + GAP), decades)
    for index, (kind, colour) in enumerate(COLOURS.items()):
        parts.append(label(wide * (index + 1) / (len(COLOURS) + 1), high - 12, kind, colour=colour))
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench coordinates", description=__doc__)
    parser.add_argument("text", type=Path, help="to train on")
    text = parser.parse_args().text
    panels = {title: measure(text, flags) for title, flags in PANELS.items()}
    (REPOSITORY / "docs/images/coordinates.svg").write_text(draw(panels))
    for title, records in panels.items():
        print(f"{title}, the largest spread is {max(record['spread'] for record in records)}")


if __name__ == "__main__":
    main()
