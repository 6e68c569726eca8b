const FLAME_ROW = 20;
const FLAME_MAX_LEVELS = 300;  // browsers limit a canvas's height; zooming shows the rest
const FLAME_ANCESTORS = 3;
const FLAME_HUES = [28, 265, 205, 170, 48, 340, 230, 90];

// Boxes are split into children only once they are wide enough to be seen, so the cost of a
// drawing follows the screen and not the number of stacks.
class Flame {
  constructor(stacks, { onZoom }) {
    Object.assign(this, { stacks, onZoom, inverted: false, matches: null, canvas: byId("flame") });
    this.hues = new Map();
    this.roots = [new WeakMap(), new WeakMap()];  // by direction and view
    const { canvas } = this;
    canvas.addEventListener("pointermove", (event) => this.describe(this.boxAt(event) ?? this.cursor));
    canvas.addEventListener("pointerleave", () => this.describe(this.cursor));
    canvas.addEventListener("click", (event) => this.zoom(this.boxAt(event) ?? this.zoomed));
    for (const type of ["focus", "blur"]) canvas.addEventListener(type, () => this.draw());
    const sideways = (by) => () => {
      const level = this.levels.find((boxes) => boxes.includes(this.cursor));
      this.moveTo(level[level.indexOf(this.cursor) + by]);
    };
    onKeys(canvas, {
      ArrowLeft: sideways(-1),
      ArrowRight: sideways(1),
      ArrowUp: () => this.moveTo(this.cursor.parent),
      ArrowDown: () => this.moveTo(this.childrenOf(this.cursor)[0]),
      Enter: () => this.zoom(this.cursor),
      Backspace: () => this.zoom(this.zoomed.parent ?? this.root),
      Escape: () => this.zoom(this.root),
    });
  }

  show(view) {
    this.view = view;
    const roots = this.roots[Number(this.inverted)];
    if (!roots.has(view)) roots.set(view, { level: 0, rows: view.rows, weight: view.weight, figure: view.totalFigure });
    this.root = roots.get(view);
    this.zoom(this.root);
  }

  invert(inverted) {
    this.inverted = inverted;
    this.show(this.view);
  }

  highlight(matches) {
    this.matches = matches;
    this.draw();
  }

  zoom(box) {
    this.zoomed = this.cursor = box;
    this.draw();
    this.canvas.parentElement.scrollTop = 0;
    this.onZoom(box === this.root ? null : box);
  }

  moveTo(box) {
    const level = this.levels.findIndex((boxes) => boxes.includes(box));
    if (level < 0) return;
    this.cursor = box;
    this.draw();
    const pane = this.canvas.parentElement;
    pane.scrollTop = Math.max((level + 1) * FLAME_ROW - pane.clientHeight, Math.min(pane.scrollTop, level * FLAME_ROW));
  }

  // Widest first. A box is named after the frame of its largest row.
  childrenOf(box) {
    if (box.children) return box.children;
    const { stacks, view } = this;
    const byLabel = new Map();
    let child = null;
    for (const row of box.rows) {
      const frame = stacks.frameAt(view.stacks[row], box.level, this.inverted);
      if (frame < 0) continue;
      if (child?.frame !== frame) child = byLabel.get(stacks.labelOfFrame[frame]);
      if (!child) {
        child = { parent: box, level: box.level + 1, frame, rows: [], weight: 0, figure: 0 };
        byLabel.set(stacks.labelOfFrame[frame], child);
      }
      const figure = view.figure(row);
      child.rows.push(row);
      child.weight += Math.abs(figure);
      child.figure += figure;
    }
    return (box.children = [...byLabel.values()].sort((a, b) => b.weight - a.weight));
  }

  layOut(width) {
    const ancestors = [];
    for (let box = this.zoomed.parent; box; box = box.parent) {
      if (ancestors.length < FLAME_ANCESTORS || box === this.root) ancestors.unshift(box);
    }
    this.levels = [...ancestors, this.zoomed].map((box) => [Object.assign(box, { x: 0, width })]);
    const scale = width / this.zoomed.weight;
    while (this.levels.length < FLAME_MAX_LEVELS) {
      const next = [];
      for (const box of this.levels.at(-1)) {
        let { x } = box;
        for (const child of this.childrenOf(box)) {
          if (!(child.weight * scale >= 1)) break;
          next.push(Object.assign(child, { x, width: child.weight * scale }));
          x += child.width;
        }
      }
      if (next.length === 0) break;
      this.levels.push(next);
    }
  }

  boxAt(event) {
    return this.levels[Math.floor(event.offsetY / FLAME_ROW)]
      ?.find((box) => event.offsetX >= box.x && event.offsetX < box.x + box.width);
  }

  // The hue tells modules apart or, in a comparison, what grew from what shrank.
  colourOf(box, saturation, lightness) {
    const frame = this.stacks.frames[box.frame];
    if (!frame || (this.matches && !this.isMatch(box))) return `hsl(220 10% ${lightness + (lightness > 50 ? 10 : -8)}%)`;
    if (this.matches) return `hsl(300 ${saturation}% ${lightness}%)`;
    if (this.view.compares) {
      return `hsl(${box.figure > 0 ? 4 : 214} ${(saturation + 10) * Math.abs(box.figure) / box.weight}% ${lightness}%)`;
    }
    if (!this.hues.has(frame.module)) this.hues.set(frame.module, FLAME_HUES[this.hues.size % FLAME_HUES.length]);
    const shade = (frame.label * 7) % 11 - 5;
    return `hsl(${this.hues.get(frame.module) + shade * 1.5} ${saturation}% ${lightness + shade * 0.6}%)`;
  }

  // A box stands for every line of its function, and any of them may be the one searched for.
  isMatch(box) {
    return this.matches.labels.has(this.stacks.labelOfFrame[box.frame]);
  }

  draw() {
    this.layOut(this.canvas.clientWidth);
    const context = prepareCanvas(this.canvas, this.levels.length * FLAME_ROW);
    context.font = `12px ${themeValue("--code")}`;
    const letter = context.measureText("m").width;
    const [saturation, lightness] = ["saturation", "lightness"].map((name) => Number(themeValue(`--flame-${name}`)));
    const ink = themeValue("--text");
    this.levels.forEach((boxes, level) => {
      const y = level * FLAME_ROW;
      for (const box of boxes) {
        context.globalAlpha = box.level < this.zoomed.level ? 0.55 : 1;
        context.fillStyle = this.colourOf(box, saturation, lightness);
        context.fillRect(box.x, y, Math.max(box.width - 1, 0.6), FLAME_ROW - 1);
        const room = Math.floor((box.width - 8) / letter);
        if (room >= 3) {
          const name = this.stacks.frames[box.frame]?.short ?? `all: ${this.view.formatFigure(box.figure)}`;
          context.fillStyle = ink;
          context.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, box.x + 4, y + FLAME_ROW / 2, box.width - 6);
        }
        if (box === this.cursor && this.canvas.matches(":focus-visible")) {
          Object.assign(context, { strokeStyle: ink, lineWidth: 2 });
          context.strokeRect(box.x + 1, y + 1, Math.max(box.width - 3, 1), FLAME_ROW - 3);
        }
      }
    });
    this.describe(this.cursor);
  }

  describe(box) {
    const { view } = this;
    const frame = this.stacks.frames[box.frame];
    byId("flame-detail").replaceChildren(
      element("strong", { className: view.toneOf(box.figure) }, view.formatFigure(box.figure)),
      span("muted", ` ${formatShare(box.weight, view.weight)} in ${counted(box.rows.length, "stack")} \u2003`),
      frame ? span("code", frame.name, span("muted", ` ${placeOf(frame)}${frame.inlined ? " (inlined)" : ""}`))
        : span("muted", view.weight > 0 ? "Click a frame to zoom in, and to narrow the table to it." : ""));
  }
}
