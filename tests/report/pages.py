"""Makes up runs, and reads their reports as a browser shows them."""

import json
import re

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

BEGAN = 1_700_000_000


def event(name, step, **fields):
    return {"event": name, "step": step} | fields


def steps(first, last, **fields):
    usual = {"lr": 0.001, "grad_norm": 1.5, "seconds": 1.0, "tokens_per_second": 2000.0}
    return [
        event("step", step, **({"loss": 10 / step} | usual | fields))
        for step in range(first, last + 1)
    ]


def write_run(folder, events, config="[run]\nsteps = 10\n"):
    """Each event comes a second after the one before."""
    folder.mkdir(parents=True)
    lines = (json.dumps({"time": BEGAN + at} | line) + "\n" for at, line in enumerate(events))
    (folder / "metrics.jsonl").write_text("".join(lines))
    (folder / "config.toml").write_text(config)
    return folder


def data_in(file):
    return json.loads(re.search(r'application/json">(.*?)</script>', file.read_text())[1])


def curve_in(file, name="loss", kind="training"):
    return next(curve for curve in data_in(file)["runs"][0][kind] if curve["name"] == name)


class Page:
    def __init__(self, browser, file):
        self.browser = browser
        self.file = file
        browser.get(file.as_uri())
        assert self.all("#timeline svg"), "the script did not reach its end"
        self.check_numbers()

    def check_numbers(self):
        drawn = self.browser.execute_script("return document.querySelector('main').innerHTML")
        assert not re.search("NaN|Infinity|undefined|null", drawn)

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """The value of a JavaScript expression for each `element` that matches."""
        return self.browser.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(element => {expression})",
            selector,
        )

    def texts(self, selector):
        return self.each(selector, "element.textContent")

    def rows(self, table):
        return self.each(f"{table} tr", "[...element.cells].map(cell => cell.textContent)")

    def summary(self):
        headings, *rows = self.rows("#summary")
        return [dict(zip(headings, row, strict=True)) for row in rows]

    def marks(self):
        pairs = self.each("[data-kind]", "[element.dataset.kind, Number(element.dataset.step)]")
        return [tuple(pair) for pair in pairs]

    def heights(self, selector):
        """Of the points of a line, in pixels from the top."""
        path = self.one(selector).get_dom_attribute("d")
        return [float(point.split()[1]) for point in path[1:].split("L")]

    def pointer_at(self, selector, across=0):
        return ActionChains(self.browser, duration=0).move_to_element_with_offset(
            self.one(selector), across, 0
        )

    def read_out(self, selector):
        self.pointer_at(selector).perform()
        return self.one("#read-out").text
