// Reads the data, and ties the controls to the pictures.

const RUN_COLOURS = ["blue", "orange", "green", "purple", "pink", "teal", "yellow", "grey"];

function unpackRun(run, index) {
  const byName = (curves) => new Map(curves.map((curve) => [curve.name, unpackCurve(curve)]));
  const starts = run.training.flatMap(
    ({ buckets, nonFinite }) => [buckets[0]?.[0] ?? Infinity, ...nonFinite.map(({ first }) => first)]);
  return {
    ...run,
    training: byName(run.training),
    evaluation: byName(run.evaluation),
    firstStep: Math.min(run.step, ...starts.map((step) => Math.max(0, step - 1)),
                        ...run.marks.map(({ step }) => step)),
    // Past the palette, the golden angle keeps neighbouring hues apart.
    colour: index < RUN_COLOURS.length ? `var(--${RUN_COLOURS[index]})`
                                       : `hsl(${(index * 137.5) % 360} 60% 52%)`,
    isShown: true,
  };
}

const data = JSON.parse(find("#data").textContent);
const runs = data.runs.map(unpackRun);
let zoomedSteps = null;

function allSteps(shown) {
  if (shown.length === 0) return [0, 1];
  const first = Math.min(...shown.map(({ firstStep }) => firstStep));
  const ends = shown.map(({ step, marks, evaluation }) => Math.max(
    step, evaluation.get("loss")?.buckets.at(-1)?.last ?? 0,
    ...marks.map((mark) => Math.max(mark.step, mark.reached))));
  return [first, Math.max(first + 1, ...ends)];
}

function zoom(steps) {
  zoomedSteps = steps;
  find("#whole").hidden = steps === null;
  draw();
}

function draw() {
  const shown = runs.filter(({ isShown }) => isShown);
  const view = { runs: shown, steps: zoomedSteps ?? allSteps(shown), zoom,
                 smoothing: find("#smoothing").value / 100 };
  hideReadOut();
  for (const chart of charts) drawChart(chart, view);
  drawTimeline(find("#timeline .body"), view);
}

// A button that flips `owner[flag]`.
function toggle(owner, flag, content) {
  const button = html("button", { "aria-pressed": Boolean(owner[flag]) }, content);
  button.onclick = () => {
    owner[flag] = !owner[flag];
    button.setAttribute("aria-pressed", owner[flag]);
    draw();
  };
  return button;
}

function addChart(id, settings) {
  const heading = find(`#${id} h2`);
  const chart = {
    id,
    title: heading.firstChild.textContent.trim(),
    plot: find(`#${id}`).appendChild(html("div", { class: "plot" })),
    curveOf: (run) => run.training.get(id),
    whenEmpty: "No step to show",
    ...settings,
  };
  heading.append(toggle(chart, "isLogarithmic", "log scale"));
  return chart;
}

function offerMetrics(select, curvesOf) {
  const names = [...new Set(runs.flatMap((run) => [...curvesOf(run).keys()]))]
    .filter((name) => name === "loss" || !charts.some(({ id }) => id === name));
  names.sort((a, b) => b.startsWith("loss") - a.startsWith("loss") || a.localeCompare(b));
  select.append(...names.map((name) => html("option", { value: name }, name)));
  select.hidden = names.length === 0;
  select.onchange = draw;
}

function setDark(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  find("#theme").textContent = isDark ? "Light" : "Dark";
  find("#theme").onclick = () => setDark(!isDark);
}

const charts = [
  addChart("loss", { curveOf: (run) => run.training.get(find("#training-metric").value),
                     isNoisy: true }),
  addChart("evaluation", { curveOf: (run) => run.evaluation.get(find("#metric").value),
                           whenEmpty: "No evaluation to show" }),
  addChart("lr"),
  addChart("grad_norm", { isNoisy: true, isLogarithmic: true }),
  addChart("tokens_per_second", { isNoisy: true }),
];

document.title = `${runs.map(({ name }) => name).join(", ")} – training report`;
find("#legend").append(...runs.map((run) => toggle(run, "isShown", nameOf(run))));
find("#summary .body").append(summaryTable(runs));
find("#goodput .body").append(...runs.map(goodputBar));
find("#options h2").append(runs.length > 1 ? " that differ" : "");
filled(find("#options .body"), {}, optionTables(runs, data.options));
offerMetrics(find("#training-metric"), (run) => run.training);
offerMetrics(find("#metric"), (run) => run.evaluation);

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setDark(prefersDark.matches);
setDark(prefersDark.matches);

find("#smoothing").oninput = draw;
find("#whole").onclick = () => zoom(null);
// Not the window's size alone: a scroll bar that appears narrows the page too.
let drawnWidth = find("main").clientWidth;
draw();
new ResizeObserver(() => {
  if (find("main").clientWidth === drawnWidth) return;
  drawnWidth = find("main").clientWidth;
  requestAnimationFrame(draw);
}).observe(find("main"));
