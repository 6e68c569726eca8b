# Says whether the columns of a table stay flat, and exits 1 if one does not. The first line has
# their names and the second how far each may rise. The first quarter of the rest is warm-up; the
# median of the second is compared with that of the last, so that passing peaks do not count.

function median(column, from, to,    sorted, count, row, i) {
  for (row = from; row < to; row++) {
    for (i = count++; i > 0 && sorted[i - 1] > value[row, column]; i--) sorted[i] = sorted[i - 1]
    sorted[i + 0] = value[row, column]
  }
  return sorted[int(count / 2)]
}

NR == 1 { columns = split($0, name) }
NR == 2 { split($0, allowed) }
NR > 2 {
  if (NF != columns) ragged = 1
  for (column = 1; column <= NF; column++) value[NR - 3, column] = $column + 0
}

END {
  rows = NR - 2
  if (rows < 8 || ragged) {
    print "FAILED: the samples are too few, or not whole"
    exit 1
  }
  quarter = int(rows / 4)
  printf "%-20s %12s %12s %12s\n", "", "2nd quarter", "4th quarter", "may rise by"
  for (column = 1; column <= columns; column++) {
    early = median(column, quarter, 2 * quarter)
    late = median(column, rows - quarter, rows)
    rises = late - early > allowed[column]
    printf "%-20s %12d %12d %12d%s\n", name[column], early, late, allowed[column],
      rises ? "  FAILED" : ""
    failed += rises
  }
  exit failed > 0
}
