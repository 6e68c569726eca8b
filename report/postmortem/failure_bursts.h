// Groups a process's failed requests. A retry loop that asks for less each time is one burst, and
// may end in a request that is granted.
#pragma once

#include <string>
#include <vector>

#include "report/postmortem/verdict.h"
#include "report/table/display_stacks.h"

namespace alloctrace::report {

// Refusals in a row from the same functions, for one reason, each no larger than the one before.
struct FailureBurst {
  std::vector<const proto::Refusal*> refusals;
  Verdict verdict;                       // of the last, which came closest
  const proto::Region* grant = nullptr;  // what the same functions were given next
  bool fatal = false;                    // the process's last shortage, of which it died
  std::string aftermath;                 // what followed its last shortage, if that matters
};

// The process that the postmortem concerns; null for a checkpoint.
const proto::Process* subject_of(const proto::Recording& recording);

// Oldest first. They refer to the recording.
std::vector<FailureBurst> bursts_of(const proto::Recording& recording,
                                    const proto::Process& process, const DisplayStacks& stacks);

// How much of its address space it had unmapped by its end, if that is a good part; else 0.
uint64_t unmapped_after(const proto::Refusal& refusal, const proto::Process& process);

// "mmap of 22.0 MiB was refused (ENOMEM)", or a whole back-off in such a phrase.
std::string describe_request(const FailureBurst& burst);
std::string describe_grant(const FailureBurst& burst);

// Where to begin when only so many frames are shown. Of a long run of the standard library's, that
// leaves the one that the program called.
size_t first_frame_of(const DisplayStacks& stacks, const DisplayStack& stack, size_t frames);

// "grow < serve < main"
std::string stack_in_a_line(const DisplayStacks& stacks, const DisplayStack& stack, size_t frames);

}  // namespace alloctrace::report
