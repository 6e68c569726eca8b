const VIEW_MEANINGS = {
  live: "allocated and not yet freed",
  peak: "live when the heap was largest",
  allocated: "all allocations, freed or not",
  temporary: "freed before the thread's next allocation",
  spacetime: "size multiplied by the time it was held",
  mapped: "address space from mmap, mremap and brk",
  failed: "requests that were refused",
  resident: "anonymous memory in RAM, by first touch",
  growth: "change in resident memory since it began to rise",
  lost: "live and unreachable",
  pinned: "unused memory in mostly empty pages, by the blocks that keep them",
};

// One ranked table.
class View {
  constructor(table) {
    Object.assign(this, table);
    this.title ??= this.name;
    if (["size", "age"].includes(this.noun)) this.noun += " group";
    this.compares = table.bases !== undefined;
    this.meaning ??= VIEW_MEANINGS[this.name];
    this.totalFigure = this.total - (this.base_total ?? 0);
  }

  // The mean heap during one point of the chart.
  static ofMoment(chart, index, title) {
    const point = chart.points[index];
    const duration = point.end_ns - point.start_ns;
    const areas = [...chart.bands.map((stack, band) => [stack, point.bands[band]]), ...point.others]
      .map(([stack, area]) => [stack, BigInt(area)]);
    const unlisted = areas.reduce((left, [, area]) => left - area, BigInt(point.area));
    areas.sort((a, b) => Number(b[1] - a[1]));
    const partsOf = new Map(readRows(chart.rows).map((row) => [row.stack, row.parts]));
    const allRows = [...areas, [chart.other, unlisted]].filter(([, area]) => area > 0).map(([stack, area], place) => {
      const value = Number(area) / duration;
      return { rank: place + 1, stack, value, figure: value, undivided: true, parts: partsOf.get(stack) ?? [{ stack, value }] };
    });
    const total = Number(point.area) / duration;
    const spike = chart.has_maxima && point.max > 1.1 * total ? `; at its highest it was ${formatBytes(point.max)}` : "";
    return new View({
      name: "moment", title, unit: "bytes", exponent: 0, age: "", total, allRows,
      meaning: `the mean heap over these ${formatTime(duration)}${spike}`,
      warnings: chart.warnings, owners: chart.rows.owners, noun: chart.rows.noun,
    });
  }

  // Largest first, whether they grew or shrank.
  get rows() {
    return (this.allRows ??= readRows(this));
  }

  // The width of the flame graph. Growth and shrinkage both count, or they would hide each other.
  get weight() {
    return (this.totalWeight ??= d3.sum(this.rows, (row) => Math.abs(row.figure)));
  }

  // What a row's share is of: all that grew, or all that shrank.
  wholeFor({ figure }) {
    return (this.weight + (figure < 0 ? -1 : 1) * this.totalFigure) / 2;
  }

  format(value, unit = this.unit, exponent = this.exponent) {
    const amount = value * 10 ** exponent;
    if (this.name !== "spacetime") return unit === "bytes" ? formatBytes(amount) : formatCount(amount);
    return unit === "bytes" ? formatByteSeconds(amount) : formatCount(amount);
  }

  formatFigure(figure) {
    if (!this.compares || figure === 0) return this.format(figure);
    return (figure > 0 ? "+" : "−") + this.format(Math.abs(figure));
  }

  // "grew", "shrank" or "".
  toneOf(figure) {
    if (!this.compares || figure === 0) return "";
    return figure > 0 ? "grew" : "shrank";
  }

  // The entries of breakDown() in words, with their figures if there are several.
  formatShares(entries, most = Infinity) {
    const texts = entries.slice(0, most).map(([key, figure], index) => {
      if (entries.length === 1) return key;
      return figure === undefined ? `${index > 0 ? "or " : ""}${key}` : `${key} (${this.formatFigure(figure)})`;
    });
    return entries.length > most ? [...texts, `and ${formatCount(entries.length - most)} more`] : texts;
  }
}
