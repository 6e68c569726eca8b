const LEVELS = [["rss", "RSS"], ["anonymous", "Anonymous"], ["mapped", "Mapped"]];
const PEAK = "peak";  // in place of a point's index
const PEAK_REACH = 14;  // pixels around its circle
const PLOT_MARGIN = { top: 24, right: 14, bottom: 22, left: 62 };

function bandColour(band) {
  return band === undefined ? "var(--other)" : `var(--band-${band})`;
}

// The heap in bands, with the process's other sizes as lines. Each step is the mean of its point,
// so a band's area on screen is its spacetime.
class Timeline {
  // `onPick` gets the index of a point, PEAK or null.
  constructor(stacks, { onPick, onBand }) {
    Object.assign(this, { stacks, onPick, onBand });
    const plot = byId("plot");
    plot.addEventListener("pointermove", (event) => this.hover(this.targetOf(event)));
    plot.addEventListener("pointerleave", () => this.hover(null));
    plot.addEventListener("click", (event) => this.onPick(this.targetOf(event)));
    const step = (by, start) => (event) => {
      const from = this.picked === PEAK ? this.pointAt(this.chart.peak.time_ns) : this.picked;
      this.onPick(this.clamp(from === null ? start : from + by * (event.shiftKey ? 10 : 1)));
    };
    onKeys(plot, {
      ArrowLeft: step(-1, Infinity),
      ArrowRight: step(1, 0),
      Home: () => this.onPick(this.clamp(0)),
      End: () => this.onPick(this.clamp(Infinity)),
      Escape: () => this.onPick(null),
    });
  }

  show(chart) {
    this.chart = chart;
    this.picked = this.hovered = null;
    this.hasHeap = chart.points.some((point) => point.area !== "0");
    const atEnds = (key) => chart.points.map((point) => [point.end_ns, point[key]]);
    const series = { rss: atEnds("resident"), mapped: atEnds("mapped"), anonymous: chart.anonymous };
    this.levels = LEVELS.map(([key, name]) => ({ key, name, samples: series[key] }))
      .filter((level) => level.samples.some(([, bytes]) => bytes > 0));
    // Address space that is only reserved can dwarf all else.
    const top = (key) => d3.max(series[key], ([, bytes]) => bytes) ?? 0;
    const showMapped = !this.hasHeap && (top("rss") === 0 || top("mapped") < 8 * top("rss"));
    for (const level of this.levels) level.shown = level.key !== "mapped" || showMapped;

    byId("timeline").hidden = !this.hasHeap && this.levels.length === 0;
    byId("legend").parentElement.hidden = !this.hasHeap;
    byId("timeline-note").textContent = this.note();
    byId("lines").replaceChildren(...this.levels.map((level) => {
      const toggle = button({}, swatch(`var(--${level.key})`), level.name);
      toggle.onclick = () => {
        press(toggle, (level.shown = !level.shown));
        this.draw();
      };
      return press(toggle, level.shown);
    }));
    this.buildLegend();
    this.draw();
  }

  note() {
    const { balanced, placed_area: placed, area } = this.chart;
    if (!this.hasHeap) return "no heap was recorded";
    if (!balanced) return "the timeline and the stacks cover different times, so bands may differ from the table";
    const estimated = Number(placed) > Number(area) / 100;
    return "heap by stack; click to see the stacks at a moment" +
      (estimated ? ` (for ${formatShare(Number(placed), Number(area))} of the area, the timing is estimated)` : "");
  }

  clamp(index) {
    return this.hasHeap ? Math.max(0, Math.min(index, this.chart.points.length - 1)) : null;
  }

  pointAt(ns) {
    return this.clamp(d3.bisector((point) => point.end_ns).left(this.chart.points, ns));
  }

  // The outline that leads up to the circle stands for the peak too.
  targetOf({ target, clientX }) {
    if (target.closest(".peak")) return PEAK;
    const { peak } = this.chart;
    const index = this.pointAt(this.x.invert(clientX - byId("plot").getBoundingClientRect().left));
    return peak && target.matches(".maxima") && index === this.pointAt(peak.time_ns) ? PEAK : index;
  }

  // Unlike pointAt(), null for a time outside the chart.
  pointWith(ns) {
    const index = this.pointAt(ns);
    const point = this.chart.points[index];
    return point && ns >= point.start_ns && ns <= point.end_ns ? index : null;
  }

  middleOf(index) {
    const { start_ns: start, end_ns: end } = this.chart.points[index];
    return Math.ceil((start + end) / 2);
  }

  timeOf(index) {
    return formatTime(this.middleOf(index), undefined, 4);
  }

  pick(index) {
    this.picked = index;
    this.drawCursors();
  }

  hover(index) {
    this.hovered = index;
    this.drawCursors();
  }

  draw() {
    if (byId("timeline").hidden) return;
    const { points, peak } = this.chart;
    const svg = d3.select("#plot");
    svg.selectAll("*").remove();
    const { width, height } = svg.node().getBoundingClientRect();
    const shown = this.levels.filter((level) => level.shown);
    const times = [...this.levels.flatMap((level) => level.samples.map(([ns]) => ns)),
      ...points.flatMap((point) => [point.start_ns, point.end_ns])];
    const mean = (point, area) => Number(area) / (point.end_ns - point.start_ns);
    const top = d3.max([1, peak?.bytes, ...points.map((point) => mean(point, point.area)),
      ...shown.flatMap((level) => level.samples.map(([, bytes]) => bytes))]);
    const x = (this.x = d3.scaleLinear(d3.extent(times), [PLOT_MARGIN.left, width - PLOT_MARGIN.right]));
    const y = (this.y = d3.scaleLinear([0, top * 1.06], [height - PLOT_MARGIN.bottom, PLOT_MARGIN.top]));
    this.drawAxes(svg, width);

    if (this.hasHeap) {
      // The last point is repeated at its end, to close its step.
      const steps = [...points.map((point) => [point.start_ns, point]), [points.at(-1).end_ns, points.at(-1)]];
      const area = d3.area().curve(d3.curveStepAfter).x((step) => x(step.data[0]))
        .y0((step) => y(step[0])).y1((step) => y(step[1]));
      if (this.chart.has_maxima) {
        const maxima = steps.map((data) => Object.assign([0, data[1].max], { data }));
        svg.append("path").attr("class", "maxima").attr("d", area(maxima));
      }
      const layers = d3.stack().keys(d3.range(this.chart.bands.length + 1))
        .value(([, point], band) => mean(point, point.bands[band]))(steps);
      svg.append("g").selectAll("path").data(layers).join("path").attr("class", "band").attr("d", area)
        .style("fill", ({ key }) => bandColour(key < this.chart.bands.length ? key : undefined));
    }
    for (const level of shown) {
      svg.append("path").attr("class", `level ${level.key}`).style("stroke", `var(--${level.key})`)
        .attr("d", d3.line().x(([ns]) => x(ns)).y(([, bytes]) => y(bytes))(level.samples));
    }
    for (const name of ["hovered", "picked"]) {
      svg.append("rect").attr("class", name).attr("y", PLOT_MARGIN.top).attr("height", y(0) - PLOT_MARGIN.top);
    }
    this.drawMarks(svg);
    this.drawCursors();
  }

  drawAxes(svg, width) {
    const { x, y } = this;
    const ticksIn = (scale, size, count) =>
      d3.ticks(...scale.domain().map((end) => end / size), count).map((tick) => tick * size);
    const unit = timeUnit(x.domain()[1]);
    svg.append("g").attr("transform", `translate(0,${y(0)})`).call(d3.axisBottom(x)
      .tickValues(ticksIn(x, unit[1], width / 110)).tickFormat((ns) => formatTime(ns, unit, 9)));
    const size = 1024 ** Math.max(0, Math.floor(Math.log2(y.domain()[1] / 2) / 10));
    svg.append("g").attr("transform", `translate(${PLOT_MARGIN.left},0)`).call(d3.axisLeft(y)
      .tickValues(ticksIn(y, size, 5)).tickFormat((bytes) => formatBytes(bytes).replace(".0 ", " "))
      .tickSize(x.range()[0] - x.range()[1]).tickPadding(8));
  }

  drawMarks(svg) {
    const { x, y } = this;
    const { peak, refusals, deaths } = this.chart;
    const [left, right] = x.range();
    const mark = (kind, ns, title) => {
      const at = Math.max(left, Math.min(x(ns), right));
      const group = svg.append("g").attr("class", `mark ${kind}`).attr("transform", `translate(${at},0)`);
      group.append("title").text(`${title} at ${formatTime(ns)}`);
      const label = (text, height) => {
        const written = group.append("text").text(text).attr("x", 8).attr("y", height);
        const length = written.node().getComputedTextLength();
        if (at + 16 + length > right) written.attr("x", Math.max(-8 - length, -at));
      };
      return { group, label };
    };
    // Only the last of each kind has a label: they tend to come in bursts.
    for (const refusal of refusals) {
      const { group, label } = mark("refusal", refusal.time_ns, `${formatBytes(refusal.bytes)} refused`);
      group.append("line").attr("y1", PLOT_MARGIN.top).attr("y2", y(0));
      group.append("path").attr("d", `M0,${y(0) - 9}l5,9h-10z`);
      if (refusal === refusals.at(-1)) label(`${formatBytes(refusal.bytes)} refused`, y(0) - 8);
    }
    for (const death of deaths) {
      const { group, label } = mark("death", death.time_ns, death.text);
      group.append("line").attr("y1", 2).attr("y2", y(0));
      if (death === deaths.at(-1)) label(death.text, 11);
    }
    if (peak) {
      const text = `${peak.text} ${formatBytes(peak.bytes)}`;
      const { group, label } = mark("peak", peak.time_ns, text);
      group.append("circle").attr("class", "reach").attr("cy", y(peak.bytes)).attr("r", PEAK_REACH);
      group.append("circle").attr("class", "ring").attr("cy", y(peak.bytes)).attr("r", 4.5);
      label(text, y(peak.bytes) - 6);
    }
  }

  buildLegend() {
    const entries = this.chart.bands.map((stack, band) => button({
      className: "plain entry", onclick: () => this.onBand(stack),
      title: this.stacks.framesOf(stack).slice(0, 24).map((frame) => `${frame.short}  ${placeOf(frame)}`).join("\n"),
    }, swatch(bandColour(band)), span("clipped code", ...this.stacks.caption(stack)), span("figure")));
    const scattered = d3.sum(this.chart.points, (point) => Number(point.bands.at(-1))) > Number(this.chart.area) / 2;
    const other = `other stacks${scattered ? " (--group-by merges them)" : ""}`;
    entries.push(span("entry", swatch(bandColour()), span("clipped muted", other), span("figure")));
    byId("legend").replaceChildren(...entries.map((entry) => element("li", {}, entry)));
  }

  drawCursors() {
    if (!this.hasHeap) return;
    const { points } = this.chart;
    for (const name of ["hovered", "picked"]) {
      const point = points[this[name]];
      d3.select(`#plot .${name}`).attr("x", point ? this.x(point.start_ns) : 0)
        .attr("width", point ? Math.max(2, this.x(point.end_ns) - this.x(point.start_ns)) : 0);
    }
    d3.select("#plot .peak").classed("chosen", this.picked === PEAK);
    const [title, figures] = this.legendFor(this.hovered ?? this.picked);
    byId("legend-title").textContent = title;
    byId("legend").querySelectorAll(".figure").forEach((figure, band) => (figure.textContent = figures[band]));
  }

  // A title, and a figure for each band and for "other".
  legendFor(index) {
    const { points, area, bands, peak } = this.chart;
    if (index === PEAK) return [`At the peak, ${formatTime(peak.time_ns)}: heap ${formatBytes(peak.bytes)}`, peak.bands.map(formatBytes)];
    const point = points[index];
    if (!point) {
      const shareOf = (band) => formatShare(d3.sum(points, (each) => Number(each.bands[band])), Number(area));
      return ["Largest stacks, by share of spacetime", d3.range(bands.length + 1).map(shareOf)];
    }
    const mean = (part) => formatBytes(Number(part) / (point.end_ns - point.start_ns));
    return [`Around ${this.timeOf(index)}: heap ${mean(point.area)}${point.resident ? `, RSS ${formatBytes(point.resident)}` : ""}`,
      point.bands.map(mean)];
  }
}
