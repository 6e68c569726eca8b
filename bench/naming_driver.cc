// Names the ELF addresses on its input, one a line, and prints them as llvm-symbolizer does.
// bench/naming.sh runs it. Its peak memory in KiB, the worker's included, goes to stderr.

#include <fcntl.h>
#include <sys/resource.h>

#include <cinttypes>
#include <cstdio>

#include "base/unique_fd.h"
#include "symbolizer/name_frames.h"

int main(int argc, char** argv) {
  using namespace alloctrace;
  symbolizer::serve_if_worker(argc, argv);
  const UniqueFd file(argc == 2 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1);
  if (!file) {
    std::fputs("usage: naming_driver READABLE-ELF-FILE < ADDRESSES\n", stderr);
    return 2;
  }

  proto::Recording recording;
  proto::Module& module = *recording.add_modules();
  module.set_kind(proto::Module::KIND_FILE);
  module.set_path(argv[1]);
  for (uint64_t address = 0; std::scanf("%" SCNx64, &address) == 1;) {
    recording.add_frames()->set_elf_address(address);
  }
  {
    symbolizer::Worker worker;
    const symbolizer::ModuleSource source{.fd = file.get()};
    symbolizer::name_frames(recording, {&source, 1}, {}, worker);
  }

  for (const proto::Frame& frame : recording.frames()) {
    if (frame.locations().empty()) std::puts("??\n??:0");
    for (const proto::Location& place : frame.locations()) {
      const char* path = place.file() == 0 ? "??" : recording.strings(place.file()).c_str();
      std::printf("%s\n%s:%u\n", recording.strings(place.function()).c_str(), path, place.line());
    }
    std::putchar('\n');
  }
  if (module.names() != proto::Module::NAMES_DWARF) {
    std::fprintf(stderr, "no DWARF was read for %s. %s\n", argv[1], module.problem().c_str());
    return 1;
  }
  rusage own{}, worker{};
  getrusage(RUSAGE_SELF, &own);
  getrusage(RUSAGE_CHILDREN, &worker);
  std::fprintf(stderr, "%ld\n", own.ru_maxrss + worker.ru_maxrss);
  return 0;
}
