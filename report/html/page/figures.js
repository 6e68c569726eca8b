// Figures as the text report writes them.

// Like printf, and unlike toFixed, it rounds a tie to the even digit. Only x.25 differs.
function oneDecimal(number) {
  return (number % 1 === 0.25 ? number - 0.01 : number).toFixed(1);
}

function formatBytes(bytes) {
  if (bytes < 1023.5) return `${bytes > 0 && bytes < 1 ? bytes.toPrecision(2) : Math.round(bytes)} B`;
  const units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let value = Math.round(bytes) / 1024;
  let unit = 0;
  for (; value >= 1023.95 && unit < units.length - 1; ++unit) value /= 1024;
  return `${oneDecimal(value)} ${units[unit]}`;
}

function formatByteSeconds(amount) {
  return amount < 100 ? `${Number(amount.toPrecision(3))} B-s` : `${formatBytes(amount)}-s`;
}

function formatCount(count) {
  return count.toLocaleString("en-US", count < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

function counted(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

const TIME_UNITS = [["d", 864e11], ["h", 36e11], ["min", 6e10], ["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];

// The largest unit of which `ns` holds a few.
function timeUnit(ns) {
  return TIME_UNITS.find(([, size]) => ns >= (size > 1e9 ? 3 : 1) * size) ?? TIME_UNITS.at(-1);
}

function formatTime(ns, [name, size] = timeUnit(ns), digits = 3) {
  return `${Number((ns / size).toPrecision(digits))} ${name}`;
}

// Only all is 100%, and only nothing is 0%.
function formatShare(part, whole) {
  if (part === 0 || whole === 0) return "0%";
  if (part >= whole) return "100%";
  const percent = (100 * part) / whole;
  return percent < 0.05 ? "<0.1%" : `${oneDecimal(Math.min(percent, 99.9))}%`;
}

function capitalized(text) {
  return text[0].toUpperCase() + text.slice(1);
}
