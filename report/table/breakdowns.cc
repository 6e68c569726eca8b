#include "report/table/breakdowns.h"

#include <algorithm>

namespace alloctrace::report {
namespace {

void add_leak_classes(const proto::Usage& usage, LeakAccount& account) {
  Figures rest{usage.live().bytes(), usage.live().count()};
  size_t index = 0;
  for (const proto::Amount* amount : {&usage.definitely_lost(), &usage.indirectly_lost(),
                                      &usage.possibly_lost(), &usage.still_reachable()}) {
    account.at(index++) += {amount->bytes(), amount->count()};
    rest.bytes -= amount->bytes();
    rest.count -= amount->count();
  }
  account[kSuppressed] += rest;
}

}  // namespace

MemoryAccount account_of(const proto::Recording& recording, const proto::Process& process) {
  MemoryAccount account{.explained = total_of(process, View::kResident),
                        .reserved = total_of(process, View::kMapped).bytes};
  account.explained.variance = resident_variance(recording, account.explained.bytes);
  if (process.has_end_anonymous_bytes() && process.has_end_file_bytes()) {
    const Sum anonymous = process.end_anonymous_bytes();
    account.rss = {.total = anonymous + process.end_file_bytes(),
                   .file = process.end_file_bytes(),
                   .unexplained = anonymous - std::min(anonymous, account.explained.bytes)};
  }
  const bool probed = process.has_heap_window()
                          ? !lacks_heap(process)
                          : std::ranges::any_of(process.allocators(), &proto::Allocator::covered);
  if (!probed) return account;
  const Sum live = total_of(process, View::kLive).bytes;
  account.live = live;
  if (!heap_age_ns(process)) account.gap = static_cast<Change>(account.explained.bytes - live);
  return account;
}

LeakAccount leaks_of(const Processes& processes) {
  LeakAccount account;
  for (const proto::Process* process : processes) {
    if (!was_scanned(*process)) continue;
    for (const proto::Usage& usage : process->usage()) add_leak_classes(usage, account);
  }
  return account;
}

std::optional<LeakAccount> leaks_of(const Table& table, const Row& row) {
  if (table.view != View::kLive && table.view != View::kLost) return {};
  std::optional<LeakAccount> account;
  for (const Part& part : row.parts) {
    if (!was_scanned(*part.process)) continue;
    if (!account) account.emplace();
    add_leak_classes(*part.usage, *account);
  }
  if (account && table.view == View::kLost) {
    std::fill(account->begin() + kPossiblyLost, account->end(), Figures{});
  }
  return account;
}

}  // namespace alloctrace::report
