"""Usage: compare_lines.py MEMRAY-FILE FOLDED-FILE

Prints a table row for each of the lines of job.py that held most at memray's peak. Fails if
alloctrace ranks them otherwise, or differs by more than 2%. Totals of all allocations would differ:
memray's profile function makes Python allocate a frame or a bound method for each call.
"""

import re
import sys
from collections import Counter

from memray import AllocatorType, FileReader  # type: ignore[import]


def by_memray(path: str) -> Counter[int]:
    lines: Counter[int] = Counter()
    line_of_stack: dict[int, int] = {}
    for record in FileReader(path).get_high_watermark_allocation_records():
        if record.allocator == AllocatorType.MMAP:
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
del theirs[0], ours[0]
top = [line for line, _ in theirs.most_common(3)]
for line in top:
    print(f"| {line} | {theirs[line]:,} | {ours[line]:,} | {ours[line] / theirs[line] - 1:+.2%} |")
is_close = all(abs(ours[line] / theirs[line] - 1) <= 0.02 for line in top)
sys.exit(not is_close or top != [line for line, _ in ours.most_common(3)])
