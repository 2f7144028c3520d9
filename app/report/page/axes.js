// Scales, their ticks, and the axis of steps that the charts and the timeline share.

// Multiples of 1, 2 or 5 times a power of ten.
function roundTicks(low, high, wanted, leastGap = 0) {
  const rough = Math.max(high / wanted - low / wanted, leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power * 1.3 >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: 2 * wanted + 2 }, (_, index) => (first + index) * gap + 0)
    .filter((tick) => tick <= high);
}

function logarithmicTicks(low, high, wanted) {
  if (high / low < 8) return roundTicks(low, high, wanted);
  const decades = Math.log10(high) - Math.log10(low);
  const factors = decades * 3 <= wanted + 2 ? [1, 2, 5] : decades * 2 <= wanted + 2 ? [1, 3] : [1];
  return roundTicks(Math.floor(Math.log10(low)), Math.log10(high), Math.max(wanted, 3), 1)
    .flatMap((exponent) => factors.map((factor) => factor * 10 ** exponent))
    .filter((tick) => tick >= low && tick <= high);
}

// Puts the values from `low` to `high`, with some room around them, between two pixels.
function valueScale(low, high, bottom, top, isLogarithmic) {
  // Quarters, so that the distance between the largest doubles is finite.
  const [forth, back] = isLogarithmic ? [Math.log10, (place) => 10 ** place]
                                      : [(value) => value / 4, (place) => place * 4];
  const room = (forth(high) - forth(low)) * 0.06 || Math.abs(forth(low)) * 0.1 || 0.25;
  const [from, to] = [forth(low) - room, forth(high) + room];
  const least = Math.max(back(from), isLogarithmic ? Number.MIN_VALUE : -Number.MAX_VALUE);
  const ticksOf = isLogarithmic ? logarithmicTicks : roundTicks;
  return {
    ticks: ticksOf(least, Math.min(back(to), Number.MAX_VALUE), Math.round((bottom - top) / 40)),
    // Bounded, because a browser drops a path that strays too far outside its picture.
    pixel: (value) =>
      Math.max(-1e5, Math.min(1e5, bottom + ((forth(value) - from) / (to - from)) * (top - bottom))),
  };
}

function stepScale([first, last], left, right) {
  return {
    left,
    right,
    ticks: roundTicks(first, last, Math.max(2, Math.round((right - left) / 80)), 1),
    pixel: (step) => left + ((step - first) / (last - first)) * (right - left),
    step: (pixel) => first + ((pixel - left) / (right - left)) * (last - first),
    holds: (step) => step >= first && step <= last,
  };
}

// "5k" beside "10k", but "5000" beside "4000".
function tickLabels(ticks) {
  const hasSuffix = ticks.at(-1) >= 1e4;
  return ticks.map((tick) =>
    (hasSuffix && tick >= 1e3 && tick < 1e4 ? `${compact(tick / 1e3)}k` : compact(tick)));
}

function stepAxis(scale, y) {
  const labels = tickLabels(scale.ticks);
  return svg("g", { class: "steps" },
    svg("path", { class: "axis", d: `M${scale.left} ${y + 0.5}H${scale.right}` }),
    svg("text", { x: scale.left - 16, y: y + 17, "text-anchor": "end" }, "step"),
    scale.ticks.map((step, index) => [
      svg("path", { class: "axis", d: `M${Math.round(scale.pixel(step)) + 0.5} ${y}v4` }),
      svg("text", { x: scale.pixel(step), y: y + 17, "text-anchor": "middle" }, labels[index]),
    ]));
}
