#include "inprocess/recorder/clock.h"

#include "inprocess/dynamic_symbols.h"
#include "inprocess/recorder/session.h"

static int (*vdso_clock)(clockid_t, struct timespec*);

// Not libc's, which a library that fakes the time would replace.
void find_precise_clock(void) { vdso_clock = find_first_definition(VDSO_CLOCK_GETTIME); }

bool read_precise_clock(struct timespec* now) {
  return vdso_clock && !LOAD(session.is_confined) && vdso_clock(CLOCK_MONOTONIC, now) == 0;
}
