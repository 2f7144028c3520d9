"""Finds where the backend left its fast path, which a run survives but a check must not."""

import re

WARNING = re.compile(r"\bwarning: (.*(?:kernel|switched off|graph|captur).*)", re.IGNORECASE)


def fallbacks(log: str) -> list[str]:
    return list(dict.fromkeys(WARNING.findall(log)))
