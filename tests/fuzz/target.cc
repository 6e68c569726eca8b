#include "tests/fuzz/target.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

#include "base/files.h"

namespace alloctrace::fuzz {
namespace {

Target::Run chosen_run = nullptr;
Target::Mutate chosen_mutate = nullptr;

}  // namespace

Target::Target(const char* name, Run run, Mutate mutate) noexcept {
  const char* wanted = std::getenv("FUZZ_TARGET");
  if (wanted == nullptr || std::string_view(wanted) != name) return;
  chosen_run = run;
  chosen_mutate = mutate;
}

void require(bool holds, std::string_view what) {
  if (holds) return;
  std::fprintf(stderr, "ERROR: not so: %.*s\n", static_cast<int>(what.size()), what.data());
  std::abort();
}

UniqueFd memory_file(std::string_view bytes) {
  UniqueFd file(memfd_create("fuzz", MFD_CLOEXEC));
  require(file && write_all(file.get(), bytes, "the input"), "the input can be a file");
  return file;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  require(chosen_run != nullptr, "FUZZ_TARGET names a target");
  chosen_run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return chosen_mutate != nullptr ? chosen_mutate(data, size, max_size, seed)
                                  : LLVMFuzzerMutate(data, size, max_size);
}

}  // namespace alloctrace::fuzz
