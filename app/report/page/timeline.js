// A lane of marks for each run, and a list of all but the saves.

// `rise` lifts a mark off the lane, as a failure or a restart often has the step of a save.
const MARKS = {
  save: { shape: "tick", colour: "var(--faint)", rise: 0 },
  failure: { shape: "cross", colour: "var(--red)", rise: 12 },
  stop: { shape: "square", colour: "var(--yellow)", rise: 12 },
  restart: { shape: "right", colour: "var(--green)", rise: -12 },
  regroup: { shape: "diamond", colour: "var(--purple)", rise: -12 },
  rollback: { shape: "left", colour: "var(--pink)", rise: -12 },
};

function describeMark({ text, step, reached, count }) {
  return text + (reached > step ? ` (${whole(reached - step)} step(s) lost)` : "") +
         (count > 1 ? `; the latest of ${whole(count)} near this step` : "");
}

function drawLane(run, steps, y) {
  const within = (step) => Math.max(steps.left, Math.min(steps.right, steps.pixel(step)));
  const stretch = (kind, from, to, at) =>
    svg("path", { class: kind, d: `M${within(from)} ${at}H${within(to)}` });
  return svg("g", coloured(run.colour),
    svg("foreignObject", { y: y - 10, width: steps.left - 12, height: 20, ...coloured("var(--text)") },
        nameOf(run)),
    stretch("lane", Math.min(run.firstStep, run.step), run.step, y),
    run.marks.filter(({ step, reached }) => reached > step).map(
      ({ kind, step, reached }) => stretch("lost", step, reached, y - MARKS[kind].rise)),
    run.marks.filter(({ step }) => steps.holds(step)).map(({ kind, step }) => symbol(
      MARKS[kind].shape, MARKS[kind].colour, steps.pixel(step), y - MARKS[kind].rise,
      { "data-kind": kind, "data-step": step })));
}

function timelineKey() {
  const entry = (shape, text) =>
    html("span", {}, svg("svg", { width: 14, height: 14 }, shape), text);
  return html("div", { class: "key" },
    Object.entries(MARKS).map(([kind, { shape, colour }]) => entry(symbol(shape, colour, 7, 7), kind)),
    entry(svg("path", { class: "lost", d: "M0 7H14" }), "steps lost"));
}

function incidentList(runs, isOpen) {
  const rows = runs.flatMap((run) => run.marks.filter(({ kind }) => kind !== "save").map(
    (mark) => [nameOf(run), moment(mark.time), whole(mark.step), describeMark(mark)]));
  return rows.length > 0 && html("details", isOpen ? { open: "" } : {},
    html("summary", {}, `All but the saves, as a list (${rows.length})`),
    table(["Run", "Time", "Step", "Event"], rows));
}

function drawTimeline(body, view) {
  const laneHeight = 40;
  const width = body.clientWidth;
  const bottom = laneHeight * view.runs.length;
  const longestName = Math.max(0, ...view.runs.map(({ name }) => name.length));
  const steps = stepScale(view.steps, Math.min(width / 4, 50 + 8 * longestName), width - 16);
  const picture = svg("svg", { width, height: bottom + 22, role: "img", "aria-label": "Timeline" },
    view.runs.map((run, lane) => drawLane(run, steps, laneHeight * (lane + 0.5))),
    stepAxis(steps, bottom));
  followPointer(picture, steps, [0, bottom], (x, y) => ({
    entries: (view.runs[Math.floor(y / laneHeight)]?.marks ?? [])
      .filter(({ step }) => Math.abs(steps.pixel(step) - x) <= 6)
      .map((mark) => html("div", {}, html("b", {}, `Step ${whole(mark.step)}`), " ",
                          describeMark(mark), note(moment(mark.time)), mark.path && note(mark.path))),
  }), view.zoom);
  const list = incidentList(view.runs, body.querySelector("details")?.open);
  body.replaceChildren(html("div", {}, picture, timelineKey(), list));
}
