const PAGE_ROWS = 15;

// The rows of a view, a page at a time. A row opens to show its whole stack.
class StackTable {
  constructor(stacks) {
    Object.assign(this, { stacks, order: { key: "rank", descending: false } });
    byId("previous").onclick = () => this.turnTo(this.page - 1);
    byId("next").onclick = () => this.turnTo(this.page + 1);
  }

  // `bands` maps the identities of the chart's stacks to their numbers.
  show(view, rows, bands) {
    Object.assign(this, { view, rows, bands, open: new Set() });
    this.columns = this.columnsOf(view);
    if (!this.columns.some(({ key }) => key === this.order.key)) this.order = { key: "rank", descending: false };
    this.headings = this.columns.map((column) => element("th", { className: column.style, scope: "col" },
      element("button", { type: "button", className: "plain", onclick: () => this.sortBy(column) }, column.title)));
    byId("stacks").tHead.replaceChildren(element("tr", {}, ...this.headings));
    this.sort();
  }

  columnsOf(view) {
    const { stacks } = this;
    const titleOf = (unit) => (unit === "bytes" ? "Size" : `${view.counted[0].toUpperCase()}${view.counted.slice(1)}s`);
    const number = (key, title, value, cell) => ({ key, title, value, cell, style: "number", descending: true });
    const figure = (row) => view.figure(row);
    const site = (row) => stacks.site(view.stacks[row]);
    const otherUnit = view.unit === "bytes" ? "count" : "bytes";
    return [
      { key: "rank", title: "#", style: "rank", value: (row) => row, cell: (row) => [formatCount(row + 1)] },
      number("figure", view.compares ? "Change" : titleOf(view.unit), figure,
        (row) => [element("strong", { className: view.toneOf(figure(row)) }, view.formatFigure(figure(row)))]),
      { ...number("share", "Share", (row) => Math.abs(figure(row)), (row) => this.shareOf(row)), style: "share" },
      view.compares && number("before", "Before", (row) => view.bases[row], (row) => [view.format(view.bases[row])]),
      view.compares && number("after", "After", (row) => view.values[row], (row) => [view.format(view.values[row])]),
      view.others && number("other", titleOf(otherUnit), (row) => view.others[row],
        (row) => [view.format(view.others[row], otherUnit, view.others_exponent)]),
      { key: "function", title: "Function and callers", style: "function", value: (row) => site(row).short,
        cell: (row) => [span("code", ...stacks.caption(view.stacks[row]))] },
      { key: "place", title: "Place", style: "place", value: (row) => placeOf({ ...site(row), line: String(site(row).line).padStart(9) }),
        cell: (row) => [element("span", { className: "code", title: placeOf(site(row), true) }, placeOf(site(row)))] },
    ].filter(Boolean);
  }

  shareOf(row) {
    const weight = Math.abs(this.view.figure(row));
    const bar = span("");
    bar.style.width = `${(100 * weight) / (this.view.weight || 1)}%`;
    bar.style.background = bandColour(this.bands.get(this.stacks.identity(this.view.stacks[row])));
    return [span("share-bar", bar), formatShare(weight, this.view.weight)];
  }

  sortBy({ key, descending = false }) {
    this.order = { key, descending: key === this.order.key ? !this.order.descending : descending };
    this.sort();
  }

  sort() {
    const { key, descending } = this.order;
    const { value } = this.columns.find((column) => column.key === key);
    const compare = descending ? d3.descending : d3.ascending;
    this.sorted = this.rows.map((row) => [value(row), row])
      .sort((a, b) => compare(a[0], b[0]) || a[1] - b[1]).map(([, row]) => row);
    this.headings.forEach((heading, index) => {
      const direction = descending ? "descending" : "ascending";
      heading.setAttribute("aria-sort", this.columns[index].key === key ? direction : "none");
    });
    this.turnTo(0);
  }

  // Opens the row of that stack, if there is one.
  reveal(stack) {
    const { view } = this;
    const position = this.sorted.findIndex((row) => view.stacks[row] === stack);
    if (position < 0) return;
    this.open.add(this.sorted[position]);
    this.turnTo(Math.floor(position / PAGE_ROWS));
    byId("stacks").querySelectorAll("tr.stack")[position % PAGE_ROWS].focus();
  }

  turnTo(page) {
    this.page = page;
    const first = page * PAGE_ROWS;
    const rows = this.sorted.slice(first, first + PAGE_ROWS);
    byId("stacks").tBodies[0].replaceChildren(...rows.flatMap((row) => this.linesOf(row)));
    byId("previous").disabled = page === 0;
    byId("next").disabled = first + PAGE_ROWS >= this.sorted.length;
    byId("page-note").textContent = rows.length === 0 ? ""
      : `${formatCount(first + 1)}–${formatCount(first + rows.length)} of ${formatCount(this.sorted.length)}`;
  }

  linesOf(row) {
    const line = element("tr", { className: "stack", tabIndex: 0 },
      ...this.columns.map((column) => element("td", { className: column.style }, ...column.cell(row))));
    const frames = element("tr", { className: "frames" });
    const update = () => {
      frames.hidden = !this.open.has(row);
      line.setAttribute("aria-expanded", !frames.hidden);
      if (!frames.hidden) frames.replaceChildren(element("td", { colSpan: this.columns.length }, this.framesOf(row)));
    };
    line.onclick = () => {
      if (!this.open.delete(row)) this.open.add(row);
      update();
    };
    onKeys(line, {
      Enter: line.onclick,
      " ": line.onclick,
      ArrowDown: () => frames.nextElementSibling?.focus(),
      ArrowUp: () => line.previousElementSibling?.previousElementSibling.focus(),
    });
    update();
    return [line, frames];
  }

  framesOf(row) {
    return element("ol", { className: "code" }, ...this.stacks.framesOf(this.view.stacks[row]).map((frame) =>
      element("li", {}, frame.name, span("muted", ` ${placeOf(frame, true)}${frame.inlined ? " (inlined)" : ""}`))));
  }
}
