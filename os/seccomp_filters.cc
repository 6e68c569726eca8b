#include "os/seccomp_filters.h"

#include <linux/capability.h>
#include <sys/ptrace.h>
#include <sys/stat.h>

#include <array>
#include <bit>

#include "os/proc_text.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

std::optional<uint32_t> calculate(uint16_t operation, uint32_t left, uint32_t right) {
  switch (operation) {
    case BPF_ADD: return left + right;
    case BPF_SUB: return left - right;
    case BPF_MUL: return left * right;
    case BPF_DIV: return right != 0 ? std::optional(left / right) : std::nullopt;
    case BPF_AND: return left & right;
    case BPF_OR: return left | right;
    case BPF_XOR: return left ^ right;
    case BPF_LSH: return left << (right & 31);
    case BPF_RSH: return left >> (right & 31);
    case BPF_NEG: return -left;
    default: return std::nullopt;
  }
}

uint32_t jump_distance(const sock_filter& jump, uint32_t left, uint32_t right) {
  switch (BPF_OP(jump.code)) {
    case BPF_JEQ: return left == right ? jump.jt : jump.jf;
    case BPF_JGT: return left > right ? jump.jt : jump.jf;
    case BPF_JGE: return left >= right ? jump.jt : jump.jf;
    case BPF_JSET: return (left & right) != 0 ? jump.jt : jump.jf;
    default: return jump.k;
  }
}

}  // namespace

// The kernel has checked each offset, so the remainders change nothing.
bool filter_allows(const SeccompFilter& filter, const seccomp_data& call) {
  const auto words = std::bit_cast<std::array<uint32_t, sizeof call / 4>>(call);
  std::array<uint32_t, BPF_MEMWORDS> scratch{};
  uint32_t accumulator = 0;
  uint32_t index = 0;
  for (size_t next = 0; next < filter.size();) {
    const sock_filter& step = filter[next++];
    uint32_t& stored = scratch.at(step.k % scratch.size());
    const uint32_t operand = BPF_SRC(step.code) == BPF_X ? index : step.k;
    const uint32_t loaded = BPF_MODE(step.code) == BPF_ABS   ? words.at(step.k / 4 % words.size())
                            : BPF_MODE(step.code) == BPF_MEM ? stored
                            : BPF_MODE(step.code) == BPF_LEN ? uint32_t{sizeof call}
                                                             : step.k;
    switch (BPF_CLASS(step.code)) {
      case BPF_LD: accumulator = loaded; break;
      case BPF_LDX: index = loaded; break;
      case BPF_ST: stored = accumulator; break;
      case BPF_STX: stored = index; break;
      case BPF_JMP: next += jump_distance(step, accumulator, operand); break;
      case BPF_MISC:
        BPF_MISCOP(step.code) == BPF_TAX ? index = accumulator : accumulator = index;
        break;
      case BPF_ALU: {
        const auto result = calculate(BPF_OP(step.code), accumulator, operand);
        if (!result) return false;
        accumulator = *result;
        break;
      }
      default: {
        const uint32_t action =
            (BPF_RVAL(step.code) == BPF_A ? accumulator : step.k) & SECCOMP_RET_ACTION_FULL;
        return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
      }
    }
  }
  return false;
}

bool has_seccomp_filter(pid_t pid) {
  return Fields(read_proc_file(pid, "status")).number("Seccomp") != 0;
}

bool may_read_seccomp_filters() {
  const std::string status = read_proc_file("/proc/thread-self/status");
  constexpr ino_t kFirstUserNamespace = 0xeffffffd;
  struct stat users {};
  return stat("/proc/self/ns/user", &users) == 0 && users.st_ino == kFirstUserNamespace &&
         Fields(status).number("Seccomp") == 0 &&
         (Fields(status).number("CapEff", 16) >> CAP_SYS_ADMIN & 1) != 0;
}

Result<std::vector<SeccompFilter>> read_seccomp_filters(pid_t thread) {
  for (std::vector<SeccompFilter> filters;;) {
    const long length = ptrace(PTRACE_SECCOMP_GET_FILTER, thread, filters.size(), nullptr);
    if (length < 0 && errno == ENOENT) return filters;
    SeccompFilter filter(BPF_MAXINSNS);
    if (length < 0 || ptrace(PTRACE_SECCOMP_GET_FILTER, thread, filters.size(), filter.data()) < 0)
      return fail_errno("its seccomp filter cannot be read");
    filter.resize(static_cast<size_t>(length));
    filters.push_back(std::move(filter));
  }
}

Status check_seccomp_is_knowable(pid_t pid) {
  const bool may_read = may_read_seccomp_filters();
  const uint64_t ours = Fields(read_proc_file(getpid(), "status")).number("Seccomp_filters");
  const bool is_beside_us = read_proc_file(pid, "cgroup") == read_proc_file(getpid(), "cgroup");
  for (const pid_t thread : list_threads(pid)) {
    const std::string status = read_proc_file(thread, "status");
    const uint64_t mode = Fields(status).number("Seccomp");
    if (mode == SECCOMP_MODE_STRICT)
      return fail(ErrorKind::kUnsupported, "it is in seccomp's strict mode");
    if (mode != SECCOMP_MODE_DISABLED && !may_read &&
        !(is_beside_us && Fields(status).number("Seccomp_filters") == ours)) {
      return fail(ErrorKind::kUnsupported,
                  "it has a seccomp filter, which only a root that has none itself can check");
    }
  }
  return {};
}

}  // namespace alloctrace::os
