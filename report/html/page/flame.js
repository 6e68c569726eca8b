const FLAME_ROW = 20;
const FLAME_MAX_LEVELS = 300;  // browsers limit a canvas's height; zooming shows the rest
const FLAME_ANCESTORS = 3;
const FLAME_HUES = [28, 265, 205, 170, 48, 340, 230, 90];

// Boxes are split into children only once they are wide enough to be seen, so the cost of a
// drawing follows the screen and not the number of stacks.
class Flame {
  constructor(stacks, { onZoom }) {
    Object.assign(this, { stacks, canvas: byId("flame") });
    this.hues = new Map();
    this.roots = [new WeakMap(), new WeakMap()];  // by direction and view
    const { canvas } = this;
    const zoom = (box) => onZoom(this.pathTo(box));
    canvas.addEventListener("pointermove", (event) => this.describe(this.boxAt(event) ?? this.cursor));
    canvas.addEventListener("pointerleave", () => this.describe(this.cursor));
    canvas.addEventListener("click", (event) => zoom(this.boxAt(event) ?? this.zoomed));
    for (const type of ["focus", "blur"]) canvas.addEventListener(type, () => this.draw());
    const sideways = (by) => () => {
      const depth = this.cursor.level - this.zoomed.level;
      if (depth <= 0) return;
      const level = this.levels[this.rowOf(this.cursor) - 1].flatMap((box) => this.childrenOf(box));
      this.moveTo(level[level.indexOf(this.cursor) + by]);
    };
    onKeys(canvas, {
      ArrowLeft: sideways(-1),
      ArrowRight: sideways(1),
      ArrowUp: () => this.moveTo(this.cursor.parent),
      ArrowDown: () => this.moveTo(this.childrenOf(this.cursor)[0]),
      Enter: () => zoom(this.cursor),
      Backspace: () => zoom(this.zoomed.parent ?? this.root),
      Escape: () => zoom(this.root),
    });
  }

  // `path` is from pathTo(). Returns whether the view has all of it.
  show(view, { inverted, path, matches }) {
    Object.assign(this, { view, inverted, matches });
    const roots = this.roots[Number(inverted)];
    if (!roots.has(view)) roots.set(view, { level: 0, rows: view.rows, weight: view.weight, figure: view.totalFigure });
    let box = (this.root = roots.get(view));
    for (const key of path) {
      const child = this.childrenOf(box).find(({ frame }) => this.stacks.keyOf(frame) === key);
      if (!child) break;
      box = child;
    }
    if (box !== this.zoomed) {
      this.zoomed = this.cursor = box;
      this.canvas.parentElement.scrollTop = 0;
    }
    this.draw();
    return box.level === path.length;
  }

  pathTo(box) {
    const path = [];
    for (; box.parent; box = box.parent) path.unshift(this.stacks.keyOf(box.frame));
    return path;
  }

  // Where on the canvas, or -1.
  rowOf(box) {
    return this.levels.findIndex((boxes) => boxes.includes(box));
  }

  // To a box within the zoom, however thin, or to one of the callers that are drawn.
  moveTo(box) {
    const depth = box?.level - this.zoomed.level;
    const row = this.rowOf(this.zoomed) + depth;
    if (!box || row >= FLAME_MAX_LEVELS || (this.rowOf(box) < 0 && !this.isWithinZoom(box))) return;
    this.cursor = box;
    this.draw();
    const top = this.rowOf(box) * FLAME_ROW;
    const pane = this.canvas.parentElement;
    pane.scrollTop = Math.max(top + FLAME_ROW - pane.clientHeight, Math.min(pane.scrollTop, top));
  }

  isWithinZoom(box) {
    while (box.level > this.zoomed.level) box = box.parent;
    return box === this.zoomed;
  }

  // Widest first. A box is named after the frame of its largest row.
  childrenOf(box) {
    if (box.children) return box.children;
    const { stacks } = this;
    const byLabel = new Map();
    let child = null;
    for (const row of box.rows) {
      const frame = stacks.frameAt(row.stack, box.level, this.inverted);
      if (frame < 0) continue;
      if (child?.frame !== frame) child = byLabel.get(stacks.labelOfFrame[frame]);
      if (!child) {
        child = { parent: box, level: box.level + 1, frame, rows: [], weight: 0, figure: 0 };
        byLabel.set(stacks.labelOfFrame[frame], child);
      }
      child.rows.push(row);
      child.weight += Math.abs(row.figure);
      child.figure += row.figure;
    }
    return (box.children = [...byLabel.values()].filter(({ weight }) => weight > 0).sort((a, b) => b.weight - a.weight));
  }

  layOut(width) {
    const ancestors = [];
    for (let box = this.zoomed.parent; box; box = box.parent) {
      if (ancestors.length < FLAME_ANCESTORS || box === this.root) ancestors.unshift(box);
    }
    this.levels = [...ancestors, this.zoomed].map((box) => [Object.assign(box, { x: 0, width })]);
    const scale = width / this.zoomed.weight;
    const selected = new Set();  // these are drawn however thin they are
    for (let box = this.cursor; box; box = box.parent) selected.add(box);
    while (this.levels.length < FLAME_MAX_LEVELS) {
      const next = [];
      for (const box of this.levels.at(-1)) {
        let { x } = box;
        for (const child of this.childrenOf(box)) {
          const own = child.weight * scale;
          if (own >= 1) next.push(Object.assign(child, { x, width: own }));
          else if (selected.has(child)) next.push(Object.assign(child, { x: Math.min(x, width - 3), width: 3 }));
          else if (!selected.has(box)) break;
          x += own;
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
    const { stacks, view } = this;
    const frame = stacks.frames[box.frame];
    if (frame) {
      box.places ??= breakDown(box.rows, (part) => placeOf(stacks.frames[stacks.frameAt(part.stack, box.level - 1, this.inverted)]));
    }
    byId("flame-detail").replaceChildren(
      element("strong", { className: view.toneOf(box.figure) }, view.formatFigure(box.figure)),
      span("muted", ` ${formatShare(box.weight, view.weight)} in ${counted(box.rows.length, view.noun)} \u2003`),
      frame ? span("code", frame.name, span("muted", ` ${view.formatShares(box.places, 4).join(", ")}${frame.inlined ? " (inlined)" : ""}`))
        : span("muted", view.weight > 0 ? "Click a frame to zoom in, and to narrow the table to it." : ""));
  }
}
