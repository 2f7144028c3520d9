"""Creates an environment with py-rattler, for ./dev on a machine that has no conda."""

import asyncio
import sys
from pathlib import Path

import rattler


def dependencies(file: Path) -> list[str]:
    """The list that ends each environment file; reading it needs no YAML library."""
    lines = file.read_text(encoding="utf-8").partition("dependencies:")[2].splitlines()
    entries = [line.partition("#")[0].strip() for line in lines]
    return [entry[2:] for entry in entries if entry.startswith("- ")]


async def create(file: Path, prefix: Path) -> None:
    # Given strings, the solver parses strictly and refuses conda's NAME=VERSION=BUILD.
    specs = [rattler.MatchSpec(entry, strict=False) for entry in dependencies(file)]
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
