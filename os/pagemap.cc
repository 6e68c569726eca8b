#include "os/pagemap.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>

#include "os/process.h"

namespace alloctrace::os {
namespace {

constexpr uint64_t kPresent = uint64_t{1} << 63;
constexpr uint64_t kSwapped = uint64_t{1} << 62;
constexpr uint64_t kFileOrShared = uint64_t{1} << 61;
constexpr uint64_t kGuardRegion = uint64_t{1} << 58;  // such a page also counts as swapped
constexpr uint64_t kMappedOnce = uint64_t{1} << 56;
constexpr uint64_t kFrameNumber = (uint64_t{1} << 55) - 1;

}  // namespace

bool Pagemap::Entry::is_populated() const {
  return (bits & (kPresent | kSwapped)) != 0 && (bits & kGuardRegion) == 0;
}

Result<Pagemap> Pagemap::open(pid_t pid) {
  const std::string path = process_folder(pid) + "/pagemap";
  Pagemap pagemap;
  pagemap.entries_.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!pagemap.entries_) return fail_errno("cannot open {}", path);
  pagemap.frame_flags_.reset(::open("/proc/kpageflags", O_RDONLY | O_CLOEXEC));
  return pagemap;
}

Result<std::span<Pagemap::Entry>> Pagemap::read(uint64_t first, std::span<Entry> entries) const {
  const ssize_t got = pread(entries_.get(), entries.data(), entries.size_bytes(),
                            static_cast<off_t>(first * sizeof(Entry)));
  if (got < 0) return fail_errno("cannot read its pagemap");
  if (got == 0) return fail(ErrorKind::kNotFound, "it was killed during the scan");
  return entries.first(got / sizeof(Entry));
}

// A page that has only been read is the kernel's one page of zeros, and no part of the RSS.
bool Pagemap::is_resident_anonymous(Entry entry) const {
  if ((entry.bits & (kPresent | kFileOrShared)) != kPresent) return false;
  uint64_t flags = 0;
  const auto position = static_cast<off_t>((entry.bits & kFrameNumber) * sizeof flags);
  return (entry.bits & kMappedOnce) != 0 ||
         pread(frame_flags_.get(), &flags, sizeof flags, position) != sizeof flags ||
         (flags >> KPF_ZERO_PAGE & 1) == 0;
}

}  // namespace alloctrace::os
