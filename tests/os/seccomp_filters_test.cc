// The interpreter of seccomp filters, against the kernel's own verdict in a child.
#include "os/seccomp_filters.h"

#include <gtest/gtest.h>
#include <linux/audit.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <random>

namespace alloctrace::os {
namespace {

sock_filter step(int code, uint32_t k = 0, int if_true = 0, int if_false = 0) {
  return {static_cast<uint16_t>(code), static_cast<uint8_t>(if_true),
          static_cast<uint8_t>(if_false), k};
}

// It judges getppid, which ignores its arguments, and allows every other call.
SeccompFilter for_getppid(const SeccompFilter& body) {
  SeccompFilter filter{step(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                       step(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0),
                       step(BPF_RET, SECCOMP_RET_ALLOW)};
  filter.insert(filter.end(), body.begin(), body.end());
  return filter;
}

bool kernel_allows(SeccompFilter filter, const seccomp_data& call) {
  constexpr int kFilterIsInvalid = 2;
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) _exit(kFilterIsInvalid);
    const auto& a = call.args;
    _exit(syscall(call.nr, a[0], a[1], a[2], a[3], a[4], a[5]) == parent ? 0 : 1);
  }
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_FALSE(WIFEXITED(status) && WEXITSTATUS(status) == kFilterIsInvalid);
  return status == 0;
}

class RandomFilters {
 public:
  seccomp_data call() {
    seccomp_data call{.nr = SYS_getppid, .arch = AUDIT_ARCH_X86_64};
    for (auto& argument : call.args) argument = uint64_t{number()} << 32 | number();
    return call;
  }

  // Its verdict is one bit of what it has calculated.
  SeccompFilter filter() {
    SeccompFilter body;
    for (const uint32_t cell : kCells) body.insert(body.end(), {load(), step(BPF_ST, cell)});
    body.insert(body.end(), {load(), step(BPF_MISC | BPF_TAX), load()});
    for (uint32_t left = 1 + below(10); left > 0; --left) body.push_back(any_step(left));
    body.insert(body.end(),
                {step(BPF_JMP | BPF_JSET, 1U << below(below(2) == 0 ? 3 : 32), 0, 1),
                 step(BPF_RET, SECCOMP_RET_ALLOW), step(BPF_RET, SECCOMP_RET_ERRNO | 1)});
    return for_getppid(body);
  }

 private:
  static constexpr std::array<uint32_t, 3> kCells{0, 7, BPF_MEMWORDS - 1};

  uint32_t below(size_t limit) { return random_() % limit; }
  // Small ones often compare as equal.
  uint32_t number() { return below(2) == 0 ? below(4) : random_(); }
  int one_of(std::initializer_list<int> all) { return all.begin()[below(all.size())]; }

  sock_filter load() {
    return step(BPF_LD | BPF_W | BPF_ABS, below(12) == 0
                                              ? offsetof(seccomp_data, arch)
                                              : offsetof(seccomp_data, args) + 4 * below(12));
  }

  // A jump skips fewer than `reach` steps.
  sock_filter any_step(uint32_t reach) {
    const int source = one_of({BPF_K, BPF_X});
    const int loads = one_of({BPF_LD, BPF_LDX});
    const uint32_t cell = kCells.at(below(kCells.size()));
    switch (below(14)) {
      case 0: return load();
      case 1: return step(loads | one_of({BPF_IMM, BPF_LEN}), number());
      case 2: return step(loads | BPF_MEM, cell);
      case 3: return step(one_of({BPF_ST, BPF_STX}), cell);
      case 4: return step(BPF_MISC | one_of({BPF_TAX, BPF_TXA}));
      case 5: return step(BPF_ALU | one_of({BPF_LSH, BPF_RSH}) | source, below(32));
      case 6: return step(BPF_ALU | BPF_DIV | source, std::max(number(), 1U));
      case 7: return below(2) == 0 ? step(BPF_ALU | BPF_NEG) : step(BPF_JMP | BPF_JA, below(reach));
      case 8:
      case 9:
      case 10:
        return step(BPF_JMP | one_of({BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET}) | source, number(),
                    below(reach), below(reach));
      default:
        return step(
            BPF_ALU | one_of({BPF_ADD, BPF_SUB, BPF_MUL, BPF_AND, BPF_OR, BPF_XOR}) | source,
            number());
    }
  }

  std::mt19937 random_{15};
};

TEST(SeccompFilter, CalculatesAndJumpsAsTheKernelDoes) {
  constexpr int kRounds = 1500;
  RandomFilters random;
  int allowed = 0;
  for (int round = 0; round < kRounds && !HasFailure(); ++round) {
    const SeccompFilter filter = random.filter();
    const seccomp_data call = random.call();
    const bool verdict = kernel_allows(filter, call);
    EXPECT_EQ(filter_allows(filter, call), verdict) << "round " << round;
    allowed += verdict ? 1 : 0;
  }
  EXPECT_GT(std::min(allowed, kRounds - allowed), kRounds / 5);
}

TEST(SeccompFilter, AllowsOnlyActionsThatLetTheCallGoAhead) {
  constexpr uint32_t kUnknownAction = 0x7ffe0000;
  const seccomp_data call{.nr = SYS_getppid};
  for (const uint32_t action :
       {SECCOMP_RET_ALLOW, SECCOMP_RET_ALLOW | 7, SECCOMP_RET_LOG, SECCOMP_RET_ERRNO,
        SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF, SECCOMP_RET_TRAP, SECCOMP_RET_KILL_THREAD,
        SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_PROCESS | SECCOMP_RET_ALLOW, kUnknownAction}) {
    for (const SeccompFilter& filter :
         {for_getppid({step(BPF_RET, action)}),
          for_getppid({step(BPF_LD | BPF_IMM, action), step(BPF_RET | BPF_A)})}) {
      EXPECT_EQ(filter_allows(filter, call), kernel_allows(filter, call)) << std::hex << action;
    }
  }
}

}  // namespace
}  // namespace alloctrace::os
