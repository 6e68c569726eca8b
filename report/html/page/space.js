const SPACE_STRIP = 44;
const SPACE_FOLD = 18;  // the width of a gap that is not to scale
const SPACE_MAX_FOLDS = 12;
const SPACE_OWNERS = 8;

const formatAddress = (address) => `0x${address.toString(16)}`;

// A dump's address space as one strip, coloured by the stack that mapped each range.
class AddressSpace {
  constructor(stacks) {
    Object.assign(this, { stacks, canvas: byId("space-map") });
    this.canvas.addEventListener("pointermove", (event) =>
      this.describe(d3.bisector((piece) => piece.x).right(this.pieces, event.offsetX) - 1));
    const step = (by) => () => {
      this.describe(this.cursor + by);
      this.draw();
    };
    onKeys(this.canvas, { ArrowLeft: step(-1), ArrowRight: step(1) });
  }

  // Each region is [start, end, stack or 0], with addresses in hexadecimal.
  show(regions) {
    byId("space").hidden = regions.length === 0;
    this.pieces = [];
    if (regions.length === 0) return;
    const add = (start, end, rest) => end > start && this.pieces.push({ start, end, size: Number(end - start), ...rest });
    for (const [from, to, stack] of regions) {
      const [start, end] = [BigInt(from), BigInt(to)];
      add(this.pieces.at(-1)?.end ?? start, start, { gap: true });
      add(start, end, { stack });
    }
    const [ranges, gaps] = [false, true].map((gap) => this.pieces.filter((piece) => Boolean(piece.gap) === gap));
    const mapped = d3.sum(ranges, (range) => range.size);
    gaps.sort((a, b) => b.size - a.size);
    // Nearly all of a 64-bit space is empty. In a 32-bit one the gaps are the story.
    if (this.pieces.at(-1).end > 2n ** 32n) {
      for (const gap of gaps.slice(0, SPACE_MAX_FOLDS)) gap.folded = gap.size > mapped / 4;
    }
    byId("space-note").textContent = `${formatBytes(mapped)} in ${counted(ranges.length, "range")}` +
      `; the largest gap between them is ${formatBytes(gaps[0]?.size ?? 0)}`;
    this.buildLegend(ranges);
    this.describe(this.pieces.indexOf(d3.greatest(ranges, (range) => range.size)));
    this.draw();
  }

  captionOf(stack) {
    return stack ? span("code", ...this.stacks.caption(stack)) : span("muted", "inherited, from exec, or older than the recording");
  }

  buildLegend(ranges) {
    const owners = d3.rollups(ranges, (owned) => d3.sum(owned, (range) => range.size), (range) => range.stack)
      .sort((a, b) => b[1] - a[1]).slice(0, SPACE_OWNERS);
    this.colours = new Map(owners.map(([stack], rank) => [stack, `--band-${rank}`]));
    byId("space-legend").replaceChildren(...owners.map(([stack, size]) => element("li", { className: "entry" },
      swatch(`var(${this.colours.get(stack)})`), span("clipped", this.captionOf(stack)), span("figure", formatBytes(size)))));
  }

  describe(index) {
    this.cursor = Math.max(0, Math.min(index, this.pieces.length - 1));
    const { start, end, size, gap, stack } = this.pieces[this.cursor];
    byId("space-detail").replaceChildren(element("strong", {}, formatBytes(size)),
      span("code muted", ` ${formatAddress(start)}–${formatAddress(end)} `), gap ? "unmapped" : this.captionOf(stack));
  }

  draw() {
    if (this.pieces.length === 0) return;
    const context = prepareCanvas(this.canvas, SPACE_STRIP + 20);
    const width = this.canvas.clientWidth;
    const scale = (width - SPACE_FOLD * d3.sum(this.pieces, (piece) => piece.folded)) /
      d3.sum(this.pieces, (piece) => (piece.folded ? 0 : piece.size));
    const colours = new Map([...this.colours].map(([stack, name]) => [stack, themeValue(name)]));
    const [other, muted] = ["--other", "--muted"].map(themeValue);
    context.font = `11px ${themeValue("--code")}`;
    context.fillStyle = themeValue("--hover");
    context.fillRect(0, 0, width, SPACE_STRIP);
    let x = 0;
    let labelled = 0;
    this.pieces.forEach((piece, index) => {
      Object.assign(piece, { x, width: piece.folded ? SPACE_FOLD : piece.size * scale });
      x += piece.width;
      context.fillStyle = muted;
      if (piece.folded) context.fillText("⋯", piece.x + 5, SPACE_STRIP / 2);
      if (piece.gap) return;
      const label = piece.x >= labelled ? formatAddress(piece.start) : "";
      const labelEnd = piece.x + (label && context.measureText(label).width);
      if (label && labelEnd < width && (index === 0 || this.pieces[index - 1].folded || piece.x > labelled + 120)) {
        context.fillRect(piece.x, SPACE_STRIP, 1, 4);
        context.fillText(label, piece.x, SPACE_STRIP + 12);
        labelled = labelEnd + 16;
      }
      context.fillStyle = colours.get(piece.stack) ?? other;
      context.fillRect(Math.min(piece.x, width - 1), 0, Math.max(piece.width - (piece.width > 4 ? 1 : 0), 1), SPACE_STRIP);
    });
    if (this.canvas.matches(":focus-visible")) {
      const piece = this.pieces[this.cursor];
      Object.assign(context, { strokeStyle: themeValue("--text"), lineWidth: 2 });
      context.strokeRect(piece.x, 1, Math.max(piece.width, 1), SPACE_STRIP - 2);
    }
  }
}
