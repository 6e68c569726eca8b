// A limit on address space or data that the program sets is raised by what the recorder maps, so
// that the program meets it where it would untraced. Its children inherit that, and map the same.
#include <sys/resource.h>
#include <sys/types.h>

#include "inprocess/recorder/libc_hooks.h"
#include "inprocess/recorder/session.h"

enum { OWN_ADDRESS_BYTES = 16 << 20, OWN_DATA_BYTES = 7 << 20, CHECKER_BYTES = 16 << 20 };

static int (*original_prlimit)(pid_t, int, const struct rlimit*, struct rlimit*);

static rlim_t own_bytes(int resource) {
  const rlim_t more = session.checks_errors ? CHECKER_BYTES : 0;
  if (resource == RLIMIT_AS) return OWN_ADDRESS_BYTES + more;
  return resource == RLIMIT_DATA ? OWN_DATA_BYTES + more : 0;
}

static rlim_t raised(rlim_t limit, rlim_t bytes) {
  return limit < RLIM_INFINITY - bytes ? limit + bytes : limit;
}

static rlim_t lowered(rlim_t limit, rlim_t bytes) {
  return limit != RLIM_INFINITY && limit >= bytes ? limit - bytes : limit;
}

static int on_prlimit(pid_t pid, int resource, const struct rlimit* wanted, struct rlimit* former) {
  const rlim_t bytes = pid == 0 ? own_bytes(resource) : 0;
  if (!bytes) return original_prlimit(pid, resource, wanted, former);
  struct rlimit more = {0, 0};
  if (wanted)
    more = (struct rlimit){raised(wanted->rlim_cur, bytes), raised(wanted->rlim_max, bytes)};
  // A hard limit from outside the run may have no room for more.
  int result = original_prlimit(pid, resource, wanted ? &more : NULL, former);
  if (result != 0 && wanted) result = original_prlimit(pid, resource, wanted, former);
  if (result == 0 && former)
    *former = (struct rlimit){lowered(former->rlim_cur, bytes), lowered(former->rlim_max, bytes)};
  return result;
}

static int (*original_setrlimit)(int, const struct rlimit*);
static int (*original_getrlimit)(int, struct rlimit*);

static int on_setrlimit(int resource, const struct rlimit* wanted) {
  return own_bytes(resource) ? on_prlimit(0, resource, wanted, NULL)
                             : original_setrlimit(resource, wanted);
}

static int on_getrlimit(int resource, struct rlimit* limit) {
  return own_bytes(resource) ? on_prlimit(0, resource, NULL, limit)
                             : original_getrlimit(resource, limit);
}

const struct libc_hook limit_hooks[] = {{"prlimit", on_prlimit, &original_prlimit},
                                        {"prlimit64", on_prlimit},
                                        {"setrlimit", on_setrlimit, &original_setrlimit},
                                        {"setrlimit64", on_setrlimit},
                                        {"getrlimit", on_getrlimit, &original_getrlimit},
                                        {"getrlimit64", on_getrlimit},
                                        {NULL}};
