// The summary, the goodput and the options.

const USE_COLOURS = {
  productive: "green", startup: "grey", data: "yellow", save: "teal", restore: "purple",
  lost_progress: "red", recovery: "pink", evaluation: "blue",
};
const ENDINGS = new Map([["", "unfinished"], ["preempted", "stopped"], ["target", "reached its target"]]);

const wallSeconds = (run) => run.goodput.reduce((sum, { seconds }) => sum + seconds, 0);
const goodputOf = (run) =>
  wallSeconds(run) > 0 ? percent(run.goodput[0].seconds / wallSeconds(run)) : MISSING;

function bestEvaluation(run) {
  const buckets = run.evaluation.get("loss")?.buckets ?? [];
  if (buckets.length === 0) return MISSING;
  const { low, lowStep } = buckets.reduce((best, next) => (next.low < best.low ? next : best));
  return `${figure(low)} at ${whole(lowStep)}`;
}

function medianOf(curve) {
  const means = (curve?.buckets ?? []).map(({ mean }) => mean).sort((a, b) => a - b);
  return means[Math.floor(means.length / 2)];
}

function summaryTable(runs) {
  return table(
    ["Run", "State", "Step", "Last loss", "Best evaluation", "Tokens/s", "Parameters", "Goodput", "Last event"],
    runs.map((run) => [
      nameOf(run),
      run.ending === "" && run.training.size === 0 ? "no step yet" : ENDINGS.get(run.ending) ?? run.ending,
      whole(run.step),
      figure(run.training.get("loss")?.latest),
      bestEvaluation(run),
      figure(medianOf(run.training.get("tokens_per_second")), 4),
      run.parameters === null ? MISSING : compact(run.parameters, 3),
      goodputOf(run),
      moment(run.time),
    ]));
}

function goodputBar(run) {
  const wall = wallSeconds(run);
  const uses = run.goodput.filter(({ seconds }) => seconds > 0).map(({ use, seconds }) => ({
    seconds,
    colour: `var(--${USE_COLOURS[use] ?? "orange"})`,
    text: `${use.replace("_", " ")} ${duration(seconds)}`,
  }));
  return html("div", { class: "share" },
    html("div", {}, nameOf(run), wall > 0
      ? html("span", {}, html("b", {}, goodputOf(run)), ` of ${duration(wall)}`) : "no time yet"),
    html("div", { class: "bar" }, uses.map(({ seconds, colour, text }) => html("div",
      { title: `${text}, ${percent(seconds / wall)}`, style: `color: ${colour}; flex: ${100 * seconds / wall}` }))),
    html("div", { class: "key" }, uses.filter(({ seconds }) => seconds >= 0.005).map(
      ({ colour, text }) => html("span", {}, swatch(colour), text))));
}

// A value is empty if the run does not have that option, and null if its options are unknown.
function optionTables(runs, options) {
  if (options.length === 0) return [note("No options could be read.")];
  const differing = options.filter(({ differs }) => differs);
  const shared = options.filter(({ differs }) => !differs);
  const comparison = differing.length === 0 ? note("No option differs.") : table(
    ["Option", ...runs.map(nameOf)],
    differing.map(({ key, values }) => [key, ...values.map((value) => (value ?? "unknown") || MISSING)]));
  return [
    runs.length > 1 && comparison,
    html("details", {},
      html("summary", {}, `${shared.length} options${runs.length > 1 ? " in common" : ""}`),
      table(["Option", "Value"], shared.map(({ key, values }) => [key, values.find(Boolean)]))),
  ];
}
