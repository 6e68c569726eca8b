// Draws the page from the reader's choices. Every control only changes a choice.
class Report {
  constructor(data) {
    this.data = data;
    this.stacks = new Stacks(data);
    this.table = new StackTable(this.stacks);
    this.space = new AddressSpace(this.stacks);
    this.flame = new Flame(this.stacks, { onZoom: (path) => this.choose({ zoom: path.join(".") }) });
    this.timeline = new Timeline(this.stacks, {
      onPick: (index) => this.pick(index),
      onBand: (stack) => this.revealBand(stack),
    });
    this.link = new Link((choices) => this.show(choices));

    byId("producer").textContent = data.producer;
    Object.assign(byId("home"), { href: data.home, hidden: !data.home });
    fill("postmortem", data.postmortem.map((sentence) => element("p", {}, sentence)));
    this.setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
    this.connectControls();
    this.show(this.link.read());
  }

  connectControls() {
    const { scopes, unlisted_processes: unlisted } = this.data;
    const menu = byId("process");
    menu.append(...scopes.map((scope) => element("option", {}, scope.name)));
    if (unlisted > 0) menu.append(element("option", { disabled: true }, `${formatCount(unlisted)} more: use --pid`));
    menu.onchange = () => this.choose({ pid: scopes[menu.selectedIndex].pid, at: "", zoom: "" });
    byId("process-choice").hidden = scopes.length === 1;

    byId("top-down").onclick = () => this.choose({ inverted: "", zoom: "" });
    byId("inverted").onclick = () => this.choose({ inverted: "1", zoom: "" });
    byId("unzoom").onclick = () => this.choose({ zoom: "" });

    const search = byId("search");
    search.oninput = () => this.choose({ search: search.value }, "search");
    onKeys(document, { "/": () => search.focus(), p: () => this.pick(PEAK) });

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

  // A link names its view, because the one that a running process opens on may change.
  choose(changes, kind) {
    const choices = { ...this.choices, view: this.choices.view || this.data.view, ...changes };
    this.link.write(choices, kind);
    this.show(choices);
  }

  chooseView(view) {
    this.choose({ view, at: "", zoom: "" });
  }

  pick(index) {
    if (index !== PEAK) this.choose({ at: index === null ? "" : String(this.timeline.middleOf(index)), zoom: "" }, index !== null && "at");
    else if (this.views.has("peak")) this.chooseView("peak");
  }

  revealBand(stack) {
    this.choose({ search: "", zoom: "", only: "", ...(this.choices.at ? {} : { view: "spacetime" }) });
    this.table.reveal(stack);
  }

  // A link may be from another report, or from an earlier one of a process that is still running.
  show(choices) {
    this.choices = choices;
    const missing = [];
    const { scopes } = this.data;
    const scope = scopes.find(({ pid }) => pid === choices.pid);
    if (choices.pid && !scope) missing.push(`This report does not offer PID ${choices.pid}.`);
    this.showScope(scope ?? scopes[0]);

    const named = this.views.get(choices.view) ?? this.views.get(this.data.view);
    if (choices.view && named.name !== choices.view) missing.push(`There is nothing in the ${choices.view} view here.`);
    const moment = choices.at ? this.timeline.pointWith(Number(choices.at)) : null;
    if (choices.at && moment === null) missing.push("The timeline does not have the moment that the link names.");
    const view = moment === null ? named : this.viewOfMoment(moment);
    this.showView(view, named);
    this.timeline.pick(view.name === "peak" && this.scope.chart.peak ? PEAK : moment);

    const inverted = Boolean(choices.inverted);
    press(byId("inverted"), inverted);
    press(byId("top-down"), !inverted);
    if (byId("search").value !== choices.search) byId("search").value = choices.search;
    const matches = choices.search.trim() ? this.stacks.search(choices.search.trim()) : null;
    if (!this.flame.show(view, { inverted, matches, path: choices.zoom ? choices.zoom.split(".") : [] })) {
      missing.push("This view does not have the frame that the link zooms to.");
    }
    this.showRows(view, matches, view.compares && ["grew", "shrank"].includes(choices.only) ? choices.only : "");
    fill("warnings", [...missing, ...view.warnings].map((sentence) => this.paragraphOf(sentence)));
  }

  // The sentences are the text report's, so they name other views by their flag, and quote commands.
  paragraphOf(sentence) {
    const link = (text, onclick) => button({ className: "plain link", onclick }, text);
    const openDetails = () => Object.assign(byId("details"), { open: true }).scrollIntoView();
    return element("p", {}, ...sentence.split(/(--view [a-z]+|--details|`alloctrace [^`]*`)/).map((text, index) => {
      if (index % 2 === 0) return text;
      if (text === "--details") return link(text, openDetails);
      if (text.startsWith("`")) return span("code", text.slice(1, -1));
      const name = text.split(" ")[1];
      return this.views.has(name) ? link(text, () => this.chooseView(name)) : text;
    }));
  }

  showScope(scope) {
    if (scope === this.scope) return;
    this.scope = scope;
    document.title = `${scope.title} – alloctrace`;
    for (const id of ["title", "command", "overview"]) byId(id).textContent = scope[id];
    byId("command").title = scope.command;
    byId("facts").textContent = scope.facts.join(" · ");
    byId("process").selectedIndex = this.data.scopes.indexOf(scope);
    this.views = new Map(scope.tables.map((table) => [table.name, new View(table)]));
    showErrors(scope.errors, (sentence) => this.paragraphOf(sentence));
    this.moment = null;
    this.bands = new Map(scope.chart.bands.map((stack, band) => [this.stacks.identity(stack), band]));
    this.timeline.show(scope.chart);
    this.space.show(scope.regions);
  }

  viewOfMoment(index) {
    if (this.moment?.index !== index) {
      this.moment = { index, view: View.ofMoment(this.scope.chart, index, `around ${this.timeline.timeOf(index)}`) };
    }
    return this.moment.view;
  }

  showView(view, named) {
    const buttons = [...this.views.values()].map((each) => viewButton(each, each === view, () => this.chooseView(each.name)));
    if (view.name === "moment") buttons.push(viewButton(view, true, () => this.pick(null)));
    fill("views", buttons);
    // A moment keeps the finding of its view, so that the timeline does not move under the pointer.
    fill("finding", named.finding.map((sentence) => this.paragraphOf(sentence)));
    byId("view-title").textContent = capitalized(view.title);
    byId("view-note").textContent = view.meaning + view.age + (view.compares ? "; red grew, blue shrank" : "");
    byId("stacks-title").textContent = `${capitalized(view.noun)}s`;
    showLeakTotals(view);
  }

  // The table lists the stacks that pass through the zoomed box and match the search.
  showRows(view, matches, only) {
    const box = this.flame.zoomed;
    const zoomed = box !== this.flame.root;
    const found = matches ? rowsWithin(box.rows, matches.stacks) : box.rows;
    showChangeTotals(view, found, only, (chosen) => this.choose({ only: chosen }));
    const rows = only ? found.filter((row) => view.toneOf(row.figure) === only) : found;
    const figure = zoomed || matches || only ? d3.sum(rows, (row) => row.figure) : view.totalFigure;
    const share = formatShare(d3.sum(rows, (row) => Math.abs(row.figure)), view.weight);
    byId("stacks-note").textContent = `${view.formatFigure(figure)} in ${counted(rows.length, view.noun)}` +
      (only ? ` that ${only}` : "") + (zoomed ? ` through ${this.stacks.frames[box.frame].short}` : "") +
      (matches ? " matching the search" : "") + (zoomed || matches ? ` (${share})` : "");
    byId("unzoom").disabled = !zoomed;
    this.table.show(view, rows, this.bands);
  }
}

new Report(JSON.parse(byId("data").textContent));
