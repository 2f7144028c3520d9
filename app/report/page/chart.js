// One quantity of every run, by step.

const NON_FINITE_SHAPES = { nan: "cross", inf: "up", "-inf": "down" };

// A bucket of one step arrives as just that step and its value.
function unpackCurve(curve) {
  const buckets = curve.buckets.map(
    ([first, mean, last = first, lowStep = first, low = mean, highStep = first, high = mean]) =>
      ({ first, last, step: (first + last) / 2, mean, low, high, lowStep, highStep }));
  const extremes = buckets.flatMap(({ first, last, low, high, lowStep, highStep }) => {
    const both = [[lowStep, low], [highStep, high]];
    return first === last ? [both[0]] : lowStep < highStep ? both : both.reverse();
  });
  return { ...curve, buckets, extremes };
}

// A centred window, so that the line does not lag. It narrows towards the ends to stay centred.
function smoothed(buckets, radius) {
  return buckets.map(({ step }, middle) => {
    const reach = Math.min(radius, middle, buckets.length - 1 - middle);
    let mean = 0;
    for (let offset = -reach; offset <= reach; ++offset) {
      mean += buckets[middle + offset].mean * ((reach + 1 - Math.abs(offset)) / (reach + 1) ** 2);
    }
    return [step, mean];
  });
}

// With one more on each side, so that the line reaches the edges.
function pointsWithin(points, [first, last]) {
  return points.filter((_, index) => (points[index + 1] ?? points[index])[0] >= first &&
                                     (points[index - 1] ?? points[index])[0] <= last);
}

function traceOf(run, curve, view, { isNoisy, isLogarithmic }) {
  const inView = curve.buckets.filter(({ step }) => step >= view.steps[0] && step <= view.steps[1]);
  const radius = isNoisy ? Math.round((view.smoothing ** 2 * inView.length) / 12) : 0;
  const smooth = radius > 0 ? smoothed(curve.buckets, radius) : null;
  const drawn = (points) =>
    pointsWithin(points.filter(([, value]) => !isLogarithmic || value > 0), view.steps);
  return { run, curve, smooth, line: drawn(smooth ?? curve.extremes),
           raw: smooth ? drawn(curve.extremes) : [] };
}

function valueRange(traces, [first, last]) {
  const points = traces.flatMap(({ line, raw }) => [...line, ...raw]);
  const inView = points.filter(([step]) => step >= first && step <= last);
  const values = (inView.length > 1 ? inView : points).map(([, value]) => value);
  return values.length === 0 ? [1, 1]
    : [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

function drawTrace({ run, line, raw }, steps, values) {
  const path = (kind, points) => points.length > 0 && svg("path", { class: kind, d: "M" + points.map(
    ([step, value]) => `${steps.pixel(step).toFixed(1)} ${values.pixel(value).toFixed(1)}`).join("L") });
  const dots = line.length <= 40 && line.map(([step, value]) =>
    svg("circle", { class: "dot", cx: steps.pixel(step), cy: values.pixel(value), r: 3.2 }));
  return svg("g", { class: "trace", ...coloured(run.colour) },
             path("raw", raw), path("line", line), dots);
}

function drawNonFinite({ run, curve }, steps, [top, bottom]) {
  return curve.nonFinite.filter(({ first }) => steps.holds(first)).map(({ first, value }) =>
    symbol(NON_FINITE_SHAPES[value], run.colour, steps.pixel(first),
           value === "-inf" ? bottom - 7 : top - 2, { "data-value": value }));
}

// What one run had at the pointer, and the point to pick out.
function readTrace({ run, curve, smooth }, steps, x) {
  const distance = ({ first, last }) => Math.max(steps.pixel(first) - x, x - steps.pixel(last), 0);
  const entry = (value, remark) =>
    html("div", {}, nameOf(run), " ", html("b", {}, value), note(remark));
  const odd = curve.nonFinite.filter((group) => distance(group) <= 4).map(
    ({ first, last, value, count }) =>
      entry(value, stepRange(first, last) + (count > 1 ? `, ${whole(count)} times` : "")));
  const { buckets } = curve;
  const index = buckets.reduce(
    (best, bucket, at) => (distance(bucket) < distance(buckets[best]) ? at : best), 0);
  const bucket = buckets[index];
  const hasEnded = bucket && steps.step(x) > run.step && distance(bucket) > 20;
  if (!bucket || hasEnded) return { entries: odd };
  const { first, last, mean, low, high } = bucket;
  const remark = stepRange(first, last) +
    (first === last ? "" : `, from ${figure(low)} to ${figure(high)}`) +
    (smooth ? `; smoothed ${figure(smooth[index][1])}` : "");
  return { entries: [...odd, entry(figure(mean), remark)], run,
           point: smooth?.[index] ?? [bucket.step, mean] };
}

// `chart` has the element `plot`, `curveOf(run)`, `isNoisy`, `isLogarithmic` and `whenEmpty`.
function drawChart(chart, view) {
  const { clientWidth: width, clientHeight: height } = chart.plot;
  const picture = svg("svg", { width, height, role: "img", "aria-label": chart.title });
  chart.plot.replaceChildren(picture);
  const traces = view.runs.filter(chart.curveOf).map(
    (run) => traceOf(run, chart.curveOf(run), view, chart));
  if (traces.length === 0) {
    picture.append(svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, chart.whenEmpty));
    return;
  }
  const [top, bottom] = [10, height - 22];
  const values = valueScale(...valueRange(traces, view.steps), bottom, top, chart.isLogarithmic);
  const labels = tickLabels(values.ticks);
  const left = Math.max(46, ...labels.map((label) => 10 + 7 * label.length));
  const steps = stepScale(view.steps, left, width - 16);
  const [clipLeft, clipWidth] = [left - 4, Math.max(0, steps.right - left + 8)];
  filled(picture, {}, [
    svg("g", { class: "values" }, values.ticks.map((tick, index) => {
      const y = Math.round(values.pixel(tick)) + 0.5;
      return [svg("path", { class: "grid", d: `M${left} ${y}H${steps.right}` }),
              svg("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, labels[index])];
    })),
    stepAxis(steps, bottom),
    // An inner picture clips what it holds.
    svg("svg", { x: clipLeft, width: clipWidth, height: bottom,
                 viewBox: `${clipLeft} 0 ${clipWidth} ${bottom}` },
        traces.map((trace) => drawTrace(trace, steps, values))),
    traces.map((trace) => drawNonFinite(trace, steps, [top, bottom])),
  ]);
  followPointer(picture, steps, [top, bottom], (x) => {
    const readings = traces.map((trace) => readTrace(trace, steps, x));
    const isDrawn = ({ point }) =>
      point && steps.holds(point[0]) && (!chart.isLogarithmic || point[1] > 0);
    return {
      entries: readings.flatMap(({ entries }) => entries),
      shapes: readings.filter(isDrawn).map(({ run, point: [step, value] }) => svg("circle",
        { class: "dot", cx: steps.pixel(step), cy: values.pixel(value), r: 4.5, ...coloured(run.colour) })),
    };
  }, view.zoom);
}
