"""Usage: compare_lines.py MEMRAY-FILE FOLDED-FILE

Prints a table row for each of the lines of job.py under which memray saw most allocated. Fails if
alloctrace ranks them otherwise, or differs by more than 2%.
"""

import re
import sys
from collections import Counter

from memray import AllocatorType, FileReader  # type: ignore[import]

RELEASES = {AllocatorType.FREE, AllocatorType.PYMALLOC_FREE, AllocatorType.MUNMAP}


def by_memray(path: str) -> Counter[int]:
    lines: Counter[int] = Counter()
    line_of_stack: dict[int, int] = {}
    for record in FileReader(path).get_allocation_records():
        if record.allocator in RELEASES or record.allocator == AllocatorType.MMAP:
            continue
        if record.stack_id not in line_of_stack:
            own = (line for _, file, line in record.stack_trace() if file.endswith("job.py"))
            line_of_stack[record.stack_id] = next(own, 0)
        lines[line_of_stack[record.stack_id]] += record.size
    return lines


def by_alloctrace(path: str) -> Counter[int]:
    lines: Counter[int] = Counter()
    with open(path, encoding="utf-8") as folded:
        for row in folded:
            if own := re.findall(r"job\.py:(\d+)\)", row):
                lines[int(own[-1])] += int(row.split()[-1])
    return lines


theirs, ours = by_memray(sys.argv[1]), by_alloctrace(sys.argv[2])
del theirs[0]
top = [line for line, _ in theirs.most_common(5)]
for line in top:
    print(f"| {line} | {theirs[line]:,} | {ours[line]:,} | {ours[line] / theirs[line] - 1:+.2%} |")
is_close = all(abs(ours[line] / theirs[line] - 1) <= 0.02 for line in top)
sys.exit(not is_close or top != [line for line, _ in ours.most_common(5)])
