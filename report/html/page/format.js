// Figures as the text report writes them, and elements whose content is only ever text.

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  if (bytes < 1023.5) return `${bytes > 0 && bytes < 1 ? bytes.toPrecision(2) : Math.round(bytes)} B`;
  let unit = 0;
  for (; bytes >= 1023.5 && unit < units.length - 1; ++unit) bytes /= 1024;
  return `${bytes.toFixed(1)} ${units[unit]}`;
}

function formatCount(count) {
  return count.toLocaleString("en-US", count < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

function counted(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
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
  return percent < 0.05 ? "<0.1%" : `${Math.min(percent, 99.9).toFixed(1)}%`;
}

const byId = (id) => document.getElementById(id);

// Children that are strings become text nodes, so no name is ever parsed as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const span = (className, ...children) => element("span", { className }, ...children);

function swatch(colour) {
  const made = span("swatch");
  made.style.background = colour;
  return made;
}

function press(button, pressed) {
  button.setAttribute("aria-pressed", pressed);
  return button;
}

function themeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}

// Clears the canvas, and returns a context that measures in CSS pixels.
function prepareCanvas(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}

// `actions` maps the names of keys to functions.
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
