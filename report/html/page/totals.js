// The totals beside a view: those of the other views, its leak classes, and what grew and shrank.

function viewButton(view, pressed, onclick) {
  return press(button({ title: view.meaning, name: view.name, onclick }, span("muted", view.title, view.age),
    element("strong", { className: view.toneOf(view.totalFigure) }, view.formatFigure(view.totalFigure))), pressed);
}

function showLeakTotals(view) {
  const { names = [], totals } = view.leaks ?? {};
  fill("leaks", names.map((name, index) => span("", span("muted", `${name} `), element("strong", {}, view.format(totals[index])))));
}

// Each is a button that keeps the table to its rows.
function showChangeTotals(view, rows, only, onChoose) {
  fill("changes", (view.compares ? ["grew", "shrank"] : []).map((name) => {
    const changed = rows.filter((row) => view.toneOf(row.figure) === name);
    return press(button({ name, onclick: () => onChoose(only === name ? "" : name) }, `${capitalized(name)} `,
      element("strong", { className: name }, view.formatFigure(d3.sum(changed, (row) => row.figure))),
      ` in ${counted(changed.length, view.noun)}`), only === name);
  }));
}
