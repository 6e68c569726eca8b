// The errors view stands above the others, because it ranks nothing.
function showErrors(errors, paragraphOf) {
  byId("errors").hidden = !errors;
  document.querySelector("main").classList.toggle("errors-alone", Boolean(errors?.alone));
  if (!errors) return;
  fill("errors-finding", errors.finding.map(paragraphOf));
  byId("errors-finding").classList.toggle("grave", errors.rows.length > 0);
  fill("errors-warnings", errors.warnings.map(paragraphOf));
  const frameOf = ([name, place]) => element("li", {}, name, " ", span("muted", place));
  const stackOf = ({ title, frames }) =>
    element("div", {}, element("h3", {}, title), element("ol", { className: "code" }, ...frames.map(frameOf)));
  const rows = errors.rows.map((row, index) => element("details", { open: index < 3 },
    element("summary", {}, `#${index + 1} ${row.heading}`),
    element("p", {}, row.description),
    element("div", { className: "error-stacks" }, ...row.stacks.map(stackOf))));
  if (errors.unlisted > 0) rows.push(element("p", { className: "muted" }, `${counted(errors.unlisted, "more error")}: use --format json`));
  fill("errors-list", rows);
}
