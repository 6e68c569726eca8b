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
};

// One ranked table. A row is an index into its columns, and its rank less one.
class View {
  constructor(table) {
    Object.assign(this, table);
    this.compares = table.bases !== undefined;
    this.meaning ??= VIEW_MEANINGS[this.name];
    if (this.age_ns !== undefined) this.meaning += `, as it stood ${formatTime(this.age_ns)} before the end`;
  }

  // The mean heap during one point of the chart.
  static ofMoment(chart, index, title) {
    const point = chart.points[index];
    const duration = point.end_ns - point.start_ns;
    const rows = [...chart.bands.map((stack, band) => [stack, point.bands[band]]), ...point.others]
      .map(([stack, area]) => [stack, BigInt(area)]);
    const unlisted = rows.reduce((left, [, area]) => left - area, BigInt(point.area));
    rows.sort((a, b) => Number(b[1] - a[1]));
    const held = [...rows, [chart.other, unlisted]].filter(([, area]) => area > 0);
    return new View({
      name: "moment", title, unit: "bytes", exponent: 0,
      meaning: `the mean heap over these ${formatTime(duration)}`,
      total: Number(point.area) / duration,
      stacks: held.map(([stack]) => stack),
      values: held.map(([, area]) => Number(area) / duration),
    });
  }

  get rows() {
    return (this.allRows ??= this.stacks.map((_, row) => row));
  }

  // What a row is ranked by: its value or, in a comparison, its change.
  figure(row) {
    return this.compares ? this.values[row] - this.bases[row] : this.values[row];
  }

  get totalFigure() {
    return this.total - (this.base_total ?? 0);
  }

  // What shares are of. Growth and shrinkage both count, or they would hide each other.
  get weight() {
    return (this.totalWeight ??= d3.sum(this.rows, (row) => Math.abs(this.figure(row))));
  }

  format(value, unit = this.unit, exponent = this.exponent) {
    const amount = value * 10 ** exponent;
    return (unit === "bytes" ? formatBytes(amount) : formatCount(amount)) + (this.name === "spacetime" ? "·s" : "");
  }

  formatFigure(figure) {
    if (!this.compares || figure === 0) return this.format(figure);
    return (figure > 0 ? "+" : "−") + this.format(Math.abs(figure));
  }

  toneOf(figure) {
    if (!this.compares || figure === 0) return "";
    return figure > 0 ? "grew" : "shrank";
  }
}
