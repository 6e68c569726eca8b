// A row is all that reads as the same stack, as in the other formats. Its parts tell apart the
// lines and the processes that were merged into it; the first is the largest.
//
// A row and a part both have a `figure`, by which they are ranked: the value or, in a comparison,
// the change. A row that is `undivided` knows its parts, but not how much is in each.

function rowOf(parts, known = {}) {
  const row = { stack: parts[0].stack, parts, value: 0, base: 0, other: 0, figure: 0, ...known };
  for (const part of parts) {
    row.value += part.value;
    row.base += part.base;
    row.other += part.other;
    row.figure += part.figure;
  }
  return row;
}

function readRows({ stacks, continued, values, bases, others, owners, owner_names: names, classes, rebuilt }) {
  const joins = new Set(continued);
  const groups = [];
  stacks.forEach((stack, index) => {
    const [value, base] = [values[index], bases?.[index] ?? 0];
    const part = { stack, value, base, other: others?.[index] ?? 0, figure: value - base,
      owner: names?.[owners[index]], classes: classes?.[index] };
    if (joins.has(index)) groups.at(-1).push(part);
    else groups.push([part]);
  });
  const rows = groups.map((parts) => rowOf(parts, { undivided: rebuilt }));
  if (bases) rows.sort((a, b) => Math.abs(b.figure) - Math.abs(a.figure));
  rows.forEach((row, index) => (row.rank = index + 1));
  return rows;
}

// The rows that have a part among `stacks`, with only those parts.
function rowsWithin(rows, stacks) {
  const kept = [];
  for (const row of rows) {
    const parts = row.parts.filter((part) => stacks[part.stack]);
    if (parts.length === 0) continue;
    kept.push(row.undivided || parts.length === row.parts.length ? row : rowOf(parts, { rank: row.rank }));
  }
  return kept;
}

// Those of the later recording, if it has the row at all.
function currentParts(row) {
  return row.parts.filter((part) => part.value > 0 || row.value === 0);
}

// [key, figure] for each key that `keyOf` gives the parts, largest first. The figure is undefined
// where an undivided row leaves it unknown.
function breakDown(rows, keyOf) {
  const sums = new Map();
  for (const row of rows) {
    const parts = row.undivided ? currentParts(row) : row.parts;
    const keys = parts.map(keyOf);
    const add = (key, figure) => sums.set(key, (sums.get(key) ?? 0) + figure);
    if (keys.every((key) => key === keys[0])) add(keys[0], row.figure);
    else parts.forEach((part, index) => add(keys[index], row.undivided ? NaN : part.figure));
  }
  const ranked = [...sums];
  if (ranked.some(([, figure]) => Number.isNaN(figure))) return ranked.map(([key]) => [key, undefined]);
  return ranked.sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
}
