// Numbers in words.

const MISSING = "–";
const whole = (number) => Math.round(number).toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;

// A number that is not finite arrives as a string.
function figure(number, digits = 5) {
  if (typeof number !== "number") return number ?? MISSING;
  const size = Math.abs(number);
  const rounded = Number(number.toPrecision(digits));
  if (size !== 0 && (size < 1e-3 || size >= 1e12)) return rounded.toExponential().replace("+", "");
  return size >= 1e4 ? whole(number) : String(rounded);
}

// 1500000 as "1.5M".
function compact(number, digits = 7) {
  const size = Math.abs(number);
  if (size < 1e4 || size >= 1e12) return figure(number, digits);
  const [unit, suffix] = size >= 1e9 ? [1e9, "B"] : size >= 1e6 ? [1e6, "M"] : [1e3, "k"];
  return figure(number / unit, digits) + suffix;
}

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  const all = Math.round(seconds);
  return all < 3600 ? `${Math.floor(all / 60)} min ${all % 60} s`
                    : `${whole(Math.floor(all / 3600))} h ${Math.floor(all / 60) % 60} min`;
}

function moment(unixSeconds) {
  const date = new Date(1000 * unixSeconds);
  return unixSeconds > 0 && !isNaN(date)
    ? date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }) : MISSING;
}

const stepRange = (first, last) =>
  first === last ? `step ${whole(first)}` : `steps ${whole(first)} to ${whole(last)}`;
