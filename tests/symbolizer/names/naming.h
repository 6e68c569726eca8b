#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "symbolizer/name_frames.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {

// One byte of code, as objdump places it.
struct Site {
  uint64_t address = 0;
  uint64_t file_offset = 0;
  std::string symbol;
  bool ends_call = false;  // where a frame would be; otherwise an instruction's first byte
};

// "function file:line" for each call, the innermost first; "function" alone without a line.
using Calls = std::vector<std::string>;

// A recording that is being put together, with the descriptors of its modules.
struct Subject {
  proto::Recording recording;
  std::vector<symbolizer::ModuleSource> sources;
  std::vector<UniqueFd> fds;

  const proto::Module& module(int index = 0) const { return recording.modules(index); }
  Calls calls(int frame) const;
  std::vector<Calls> all_calls() const;
  std::vector<proto::Frame::Unnamed> reasons(uint32_t module = 0) const;  // each once

  void add_module(proto::Module::Kind kind, const std::string& path,
                  const std::vector<uint64_t>& offsets);
  void forget_files();  // as when the recording is read on another machine
};

// Builds fixtures in a scratch folder and names them through a real worker.
class Naming : public ::testing::Test {
 protected:
  // Runs `script` in the scratch folder, with the fixtures' folder in $S. Returns its output,
  // and throws when it fails.
  std::string shell(const std::string& script) const;

  // Builds program.c and shapes.cc into `output`.
  void build(const std::string& flags = "", const std::string& output = "program") const;

  // Paths are relative to the scratch folder, or absolute.
  std::string path(const std::string& file) const;
  std::vector<Site> sites(const std::string& file) const;
  std::vector<Calls> ask_llvm(const std::string& file, const std::vector<Site>& where) const;

  // The sites of `file` that llvm-symbolizer has a line for, and its answers.
  struct Reference {
    std::vector<Site> sites;
    std::vector<Calls> calls;
  };
  Reference reference(const std::string& file) const;

  // Frames get their ELF addresses from their file offsets, as when tracing.
  void add_file(Subject& subject, const std::string& file, const std::vector<Site>& where);
  void name(Subject& subject);
  Subject name(const std::string& file, const std::vector<Site>& where);

  static void expect_same(const Subject& subject, const Reference& expected);

  ScratchDir scratch_;
  symbolizer::DebugSearch search_;
  symbolizer::Worker worker_;
};

}  // namespace alloctrace::testing
