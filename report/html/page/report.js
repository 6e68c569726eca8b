// Holds what the reader has chosen, and keeps the parts of the page in step with it.
class Report {
  constructor(data) {
    this.data = data;
    // A program that freed everything has more to show at its peak.
    const freedAll = data.view === "live" && data.scopes[0].tables[0].stacks.length === 0;
    this.viewName = freedAll ? "peak" : data.view;
    this.matches = null;
    this.stacks = new Stacks(data);
    this.table = new StackTable(this.stacks);
    this.space = new AddressSpace(this.stacks);
    this.flame = new Flame(this.stacks, { onZoom: (box) => this.narrow(box) });
    this.timeline = new Timeline(this.stacks, {
      onPick: (index) => this.pickMoment(index),
      onBand: (stack) => this.revealBand(stack),
    });

    byId("producer").textContent = data.producer;
    this.showSentences("postmortem", data.postmortem);
    this.setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
    this.connectControls();
    this.showScope(data.scopes[0]);
  }

  connectControls() {
    const { scopes, unlisted_processes: unlisted } = this.data;
    const choice = byId("process");
    choice.append(...scopes.map((scope) => element("option", {}, scope.name)));
    if (unlisted > 0) choice.append(element("option", { disabled: true }, `${formatCount(unlisted)} more: use --pid`));
    choice.onchange = () => this.showScope(scopes[choice.selectedIndex]);
    byId("process-choice").hidden = scopes.length === 1;

    const showDirection = () => {
      press(byId("inverted"), this.flame.inverted);
      press(byId("top-down"), !this.flame.inverted);
    };
    for (const id of ["top-down", "inverted"]) {
      byId(id).onclick = () => {
        this.flame.invert(id === "inverted");
        showDirection();
      };
    }
    showDirection();
    byId("unzoom").onclick = () => this.flame.zoom(this.flame.root);

    const search = byId("search");
    search.oninput = () => this.search(search.value.trim());
    document.addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === search) return;
      event.preventDefault();
      search.focus();
    });

    const redraw = () => [this.timeline, this.flame, this.space].forEach((part) => part.draw());
    addEventListener("resize", redraw);
    const changeTheme = (dark) => {
      this.setTheme(dark);
      redraw();
    };
    byId("theme").onclick = () => changeTheme(!this.dark);
    matchMedia("(prefers-color-scheme: dark)").onchange = (event) => changeTheme(event.matches);
  }

  setTheme(dark) {
    this.dark = dark;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    byId("theme").textContent = dark ? "Light" : "Dark";
  }

  showSentences(id, sentences) {
    byId(id).hidden = sentences.length === 0;
    byId(id).replaceChildren(...sentences.map((sentence) => element("p", {}, sentence)));
  }

  showScope(scope) {
    this.scope = scope;
    document.title = `${scope.title} – alloctrace`;
    for (const id of ["title", "command", "overview"]) byId(id).textContent = scope[id];
    byId("command").title = scope.command;
    byId("facts").textContent = scope.facts.join(" · ");
    this.showSentences("warnings", scope.warnings);
    this.views = scope.tables.map((table) => new View(table));
    this.bands = new Map(scope.chart.bands.map((stack, band) => [this.stacks.identity(stack), band]));
    this.buttons = this.views.map((view) => this.buttonFor(view, () => this.showView(view.name)));
    byId("views").replaceChildren(...this.buttons);
    this.timeline.show(scope.chart);
    this.space.show(scope.regions);
    this.showView(this.viewName);
  }

  buttonFor(view, onclick) {
    return element("button", { type: "button", title: view.meaning, name: view.name, onclick },
      span("muted", view.title ?? view.name, view.age_ns === undefined ? "" : ` (${formatTime(view.age_ns)} old)`),
      element("strong", { className: view.toneOf(view.totalFigure) }, view.formatFigure(view.totalFigure)));
  }

  showView(name) {
    this.viewName = name;
    this.pickMoment(null);
  }

  // With no index, goes back to the chosen view.
  pickMoment(index) {
    const chosen = this.views.find((view) => view.name === this.viewName) ?? this.views[0];
    const view = index === null ? chosen : View.ofMoment(this.scope.chart, index, `at ${this.timeline.timeOf(index)}`);
    this.view = view;
    this.timeline.pick(index);
    this.momentButton?.remove();
    if (index !== null) {
      this.momentButton = press(this.buttonFor(view, () => this.pickMoment(null)), true);
      byId("views").append(this.momentButton);
    }
    for (const button of this.buttons) press(button, button.name === view.name);
    const title = view.title ?? view.name;
    byId("view-title").textContent = title[0].toUpperCase() + title.slice(1);
    byId("view-note").textContent = view.meaning + (view.compares ? "; red grew, blue shrank" : "");
    this.flame.show(view);
  }

  revealBand(stack) {
    byId("search").value = "";
    this.search("");
    if (this.view.name === "moment") this.flame.zoom(this.flame.root);
    else this.showView("spacetime");
    this.table.reveal(stack);
  }

  search(text) {
    this.matches = text ? this.stacks.search(text) : null;
    this.flame.highlight(this.matches);
    this.narrow(this.box);
  }

  // The table lists the stacks that pass through the zoomed box and match the search.
  narrow(box) {
    this.box = box;
    const { view, matches } = this;
    const rows = (box ?? view).rows.filter((row) => !matches || matches.stacks[view.stacks[row]]);
    const figure = box || matches ? d3.sum(rows, (row) => view.figure(row)) : view.totalFigure;
    const share = formatShare(d3.sum(rows, (row) => Math.abs(view.figure(row))), view.weight);
    byId("stacks-note").textContent = `${view.formatFigure(figure)} in ${counted(rows.length, "stack")}` +
      (box ? ` through ${this.stacks.frames[box.frame].short}` : "") +
      (matches ? " matching the search" : "") + (box || matches ? ` (${share})` : "");
    byId("unzoom").disabled = !box;
    this.table.show(view, rows, this.bands);
  }
}

new Report(JSON.parse(byId("data").textContent));
