// Elements whose content is only ever text.

const byId = (id) => document.getElementById(id);

// Children that are strings become text nodes, so no name is ever parsed as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const span = (className, ...children) => element("span", { className }, ...children);

const button = (properties, ...children) => element("button", { type: "button", ...properties }, ...children);

// With nothing to show, the element is hidden. If a button in it had the focus, its namesake gets it.
function fill(id, children) {
  const parent = byId(id);
  const focused = parent.contains(document.activeElement) && document.activeElement.name;
  parent.hidden = children.length === 0;
  parent.replaceChildren(...children);
  if (focused) children.find((child) => child.name === focused)?.focus({ preventScroll: true });
}

function swatch(colour) {
  const made = span("swatch");
  made.style.background = colour;
  return made;
}

function press(target, pressed) {
  target.setAttribute("aria-pressed", pressed);
  return target;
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

// `actions` maps the names of keys to functions. What is typed into a field is left alone.
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    if (event.target.matches("input, select")) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
