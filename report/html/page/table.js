const PAGE_ROWS = 15;
const CELL_LINES = 3;
const OPEN_LINES = 12;
const PLACED_NOUNS = ["stack", "function", "line"];  // other rows are at no place in the code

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
      button({ className: "plain", onclick: () => this.sortBy(column) }, column.title)));
    byId("stacks").tHead.replaceChildren(element("tr", {}, ...this.headings));
    this.sort();
  }

  columnsOf(view) {
    const { stacks } = this;
    const titleOf = (unit) => (unit === "bytes" ? "Size" : `${view.counted[0].toUpperCase()}${view.counted.slice(1)}s`);
    const number = (key, title, cell) => ({ key, title, value: (row) => row[key], cell, style: `number ${key}`, descending: true });
    const words = (key, title, lines) => ({ key, title, style: key, value: (row) => lines(row)[0] ?? "",
      cell: (row) => lines(row).map((text) => element("div", { title: text }, text)) });
    const site = (row) => stacks.site(row.stack);
    const otherUnit = view.unit === "bytes" ? "count" : "bytes";
    return [
      { key: "rank", title: "#", style: "rank", value: (row) => row.rank, cell: (row) => [formatCount(row.rank)] },
      number("figure", view.compares ? "Change" : titleOf(view.unit),
        (row) => [element("strong", { className: view.toneOf(row.figure) }, view.formatFigure(row.figure))]),
      { ...number("share", "Share", (row) => this.shareOf(row)), value: (row) => Math.abs(row.figure), style: "share" },
      view.compares && number("base", "Before", (row) => [view.format(row.base)]),
      view.compares && number("value", "After", (row) => [view.format(row.value)]),
      view.others && number("other", titleOf(otherUnit), (row) => [view.format(row.other, otherUnit, view.others_exponent)]),
      { key: "function", title: view.noun === "stack" ? "Function and callers" : capitalized(view.noun), style: "function", value: (row) => site(row).short,
        cell: (row) => [span("code", ...stacks.caption(row.stack))] },
      PLACED_NOUNS.includes(view.noun) && {
        ...words("place", "Place", (row) => view.formatShares(breakDown([row], (part) => placeOf(site(part))), CELL_LINES)),
        value: (row) => placeOf({ ...site(row), line: String(site(row).line).padStart(9) }),
      },
      view.leaks && words("leaks", "Leak class", (row) => this.classesOf(row)),
      view.owners && words("owner", "Process", (row) => {
        const owners = this.ownersOf(row);
        return owners.length > CELL_LINES ? [counted(owners.length, "process")] : owners.map(([name]) => name);
      }),
    ].filter(Boolean);
  }

  shareOf(row) {
    const [weight, whole] = [Math.abs(row.figure), this.view.wholeFor(row)];
    const bar = span(this.view.toneOf(row.figure));
    bar.style.width = `${(100 * weight) / (whole || 1)}%`;
    bar.style.background = this.view.compares ? "currentColor" : bandColour(this.bands.get(this.stacks.identity(row.stack)));
    return [span("share-bar", bar), formatShare(weight, whole)];
  }

  classesOf(row) {
    const classes = this.view.leaks.names.map((name, index) => [name, d3.sum(row.parts, (part) => part.classes[index])]);
    return this.view.formatShares(classes.filter(([, figure]) => figure > 0).sort((a, b) => b[1] - a[1]));
  }

  // Nothing says which process of a base is which of these.
  ownersOf(row) {
    return breakDown([this.view.has_base ? { ...row, undivided: true } : row], (part) => part.owner ?? "");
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
      .sort((a, b) => compare(a[0], b[0]) || a[1].rank - b[1].rank).map(([, row]) => row);
    this.headings.forEach((heading, index) => {
      const direction = descending ? "descending" : "ascending";
      heading.setAttribute("aria-sort", this.columns[index].key === key ? direction : "none");
    });
    this.turnTo(0);
  }

  // Opens the row of that stack, if there is one.
  reveal(stack) {
    const position = this.sorted.findIndex((row) => row.parts.some((part) => part.stack === stack));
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
      ...this.columns.map((column) => {
        const cell = element("td", { className: column.style }, ...column.cell(row));
        cell.dataset.title = column.title;
        return cell;
      }));
    const frames = element("tr", { className: "frames" });
    const update = () => {
      frames.hidden = !this.open.has(row);
      line.setAttribute("aria-expanded", !frames.hidden);
      if (!frames.hidden) frames.replaceChildren(element("td", { colSpan: this.columns.length }, ...this.detailsOf(row)));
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

  // The whole stack, with each line that a frame stands for.
  detailsOf(row) {
    const { stacks, view } = this;
    const frames = stacks.framesOf(row.stack).map((frame, level) => {
      const places = breakDown([row], (part) => placeOf(stacks.frames[stacks.frameAt(part.stack, level, true)], true));
      return element("li", {}, frame.name,
        span("muted", ` ${view.formatShares(places, OPEN_LINES).join(", ")}${frame.inlined ? " (inlined)" : ""}`));
    });
    const owners = this.ownersOf(row);
    const list = element("ol", { className: "code" }, ...frames);
    return owners.length > 1 ? [list, element("p", {}, `In ${view.formatShares(owners, OPEN_LINES).join(", ")}`)] : [list];
  }
}
