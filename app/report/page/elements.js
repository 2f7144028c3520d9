// Makes elements. A string becomes a text node, so no text from a run is ever parsed as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const find = (selector) => document.querySelector(selector);
const coloured = (colour) => ({ style: `color: ${colour}` });
const swatch = (colour) => html("i", { class: "swatch", ...coloured(colour) });
const note = (text) => html("p", { class: "note" }, text);
const nameOf = (run) =>
  html("span", { class: "name", title: run.name }, swatch(run.colour), html("span", {}, run.name));

function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, html("thead", {}, row("th", headings)),
              html("tbody", {}, rows.map((cells) => row("td", cells))));
}

const SHAPES = {
  tick: "M0-4V4",
  cross: "M-4-4L4 4M-4 4L4-4",
  square: "M-3-3H3V3H-3Z",
  diamond: "M0-4L4 0L0 4L-4 0Z",
  up: "M0-4L4 3H-4Z",
  down: "M0 4L4-3H-4Z",
  left: "M-4 0L3-4V4Z",
  right: "M4 0L-3-4V4Z",
};

function symbol(shape, colour, x, y, attributes = {}) {
  return svg("path", { class: "symbol", d: SHAPES[shape], transform: `translate(${x} ${y})`,
                       ...coloured(colour), ...attributes });
}
