#include "tests/symbolizer/names/naming.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <stdexcept>

#include "tests/support/child.h"

namespace alloctrace::testing {

Calls Subject::calls(int frame) const {
  Calls calls;
  for (const proto::Location& place : recording.frames(frame).locations()) {
    calls.push_back(recording.strings(static_cast<int>(place.function())));
    if (place.line() == 0) continue;
    calls.back() +=
        fmt::format(" {}:{}", recording.strings(static_cast<int>(place.file())), place.line());
  }
  return calls;
}

std::vector<Calls> Subject::all_calls() const {
  std::vector<Calls> all(recording.frames_size());
  for (int i = 0; i < recording.frames_size(); ++i) all[i] = calls(i);
  return all;
}

std::vector<proto::Frame::Unnamed> Subject::reasons(uint32_t module) const {
  std::vector<proto::Frame::Unnamed> found;
  for (const proto::Frame& frame : recording.frames()) {
    if (frame.module() == module && std::ranges::count(found, frame.unnamed()) == 0) {
      found.push_back(frame.unnamed());
    }
  }
  return found;
}

void Subject::add_module(proto::Module::Kind kind, const std::string& path,
                         const std::vector<uint64_t>& offsets) {
  for (const uint64_t offset : offsets) {
    proto::Frame& frame = *recording.add_frames();
    frame.set_module(recording.modules_size());
    frame.set_file_offset(offset);
  }
  proto::Module& added = *recording.add_modules();
  added.set_kind(kind);
  added.set_path(path);
  sources.push_back({fds.emplace_back(open(path.c_str(), O_RDONLY | O_CLOEXEC)).get()});
}

void Subject::forget_files() { sources.assign(sources.size(), {}); }

std::string Naming::shell(const std::string& script) const {
  const Outcome outcome = run({"sh", "-ec", "cd " + scratch_.path() + "\n" + script}, {},
                              {"S=" ALLOCTRACE_SOURCE_DIR "/tests/symbolizer/names/fixtures"});
  if (outcome.status != 0) throw std::runtime_error(script + " failed:\n" + outcome.err);
  return outcome.out;
}

void Naming::build(const std::string& flags, const std::string& output) const {
  shell("gcc -O2 -g -fno-exceptions -Wl,--build-id $S/program.c $S/shapes.cc -o " + output + " " +
        flags);
}

std::string Naming::path(const std::string& file) const {
  return file.starts_with('/') ? file : scratch_.path(file);
}

std::vector<Site> Naming::sites(const std::string& file) const {
  std::vector<Site> found;
  Site symbol;
  std::istringstream lines(shell("objdump -dFw " + file));
  for (std::string line; std::getline(lines, line);) {
    const uint64_t address = std::strtoull(line.c_str(), nullptr, 16);
    constexpr std::string_view kOffset = "> (File Offset: ";
    if (const size_t end = line.find(kOffset); line.ends_with("):") && end != std::string::npos) {
      const size_t begin = line.find('<') + 1;
      symbol = {address, std::stoull(line.substr(end + kOffset.size()), nullptr, 16),
                line.substr(begin, end - begin)};
    }
    // "  1139:\te8 f2 fe ff ff \tcall ..."
    const size_t bytes = line.find(":\t");
    if (bytes == std::string::npos) continue;
    const auto add = [&](uint64_t at, bool ends_call) {
      found.push_back({at, symbol.file_offset + at - symbol.address, symbol.symbol, ends_call});
    };
    add(address, false);
    if (const size_t text = line.find("\tcall"); text != std::string::npos) {
      const size_t length = (line.find_last_not_of(' ', text - 1) - bytes) / 3;
      add(address + length - 1, true);
    }
  }
  return found;
}

std::vector<Calls> Naming::ask_llvm(const std::string& file, const std::vector<Site>& where) const {
  std::string input;
  for (const Site& site : where) input += fmt::format("{:#x}\n", site.address);
  std::istringstream lines(run({"llvm-symbolizer", "--obj=" + path(file)}, input).out);
  std::vector<Calls> answers(1);
  for (std::string function, place; std::getline(lines, function);) {
    if (function.empty()) {
      answers.emplace_back();
      continue;
    }
    std::getline(lines, place);
    place.resize(place.rfind(':'));  // the column
    if (!place.ends_with(":0")) {
      function += " " + std::filesystem::path(place).lexically_normal().string();
    }
    answers.back().push_back(function);
  }
  answers.pop_back();
  if (answers.size() != where.size()) throw std::runtime_error("llvm-symbolizer failed");
  return answers;
}

// Elsewhere, llvm-symbolizer names code after the nearest symbol that has no size.
Naming::Reference Naming::reference(const std::string& file) const {
  const std::vector<Site> all = sites(file);
  const std::vector<Calls> answers = ask_llvm(file, all);
  Reference kept;
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string& outermost = answers[i].back();
    if (outermost.starts_with("??") || outermost.find(" /") == std::string::npos) continue;
    kept.sites.push_back(all[i]);
    kept.calls.push_back(answers[i]);
  }
  if (std::ranges::none_of(kept.calls, [](const Calls& calls) { return calls.size() > 1; })) {
    throw std::runtime_error("llvm-symbolizer sees no inlined call in " + file);
  }
  return kept;
}

void Naming::add_file(Subject& subject, const std::string& file, const std::vector<Site>& where) {
  const int first = subject.recording.frames_size();
  std::vector<uint64_t> offsets;
  offsets.reserve(where.size());
  for (const Site& site : where) offsets.push_back(site.file_offset);
  subject.add_module(proto::Module::KIND_FILE, path(file), offsets);

  const auto summary = worker_.inspect(subject.sources.back().fd, {});
  if (!summary) throw std::runtime_error(summary.error().message);
  subject.recording.mutable_modules()->rbegin()->set_build_id(summary->build_id);
  for (int i = first; i < subject.recording.frames_size(); ++i) {
    proto::Frame& frame = *subject.recording.mutable_frames(i);
    const auto address = symbolizer::to_elf_address(summary->segments, {frame.file_offset()});
    if (!address) throw std::runtime_error("a site lies in no executable segment");
    frame.set_elf_address(address->value);
  }
}

void Naming::name(Subject& subject) {
  symbolizer::name_frames(subject.recording, subject.sources, search_, worker_);
  for (const proto::Frame& frame : subject.recording.frames()) {
    ASSERT_EQ(frame.locations().empty(), frame.unnamed() != proto::Frame::UNNAMED_UNSPECIFIED)
        << "a frame has either a name or a reason";
  }
}

Subject Naming::name(const std::string& file, const std::vector<Site>& where) {
  Subject subject;
  add_file(subject, file, where);
  name(subject);
  return subject;
}

void Naming::expect_same(const Subject& subject, const Reference& expected) {
  for (size_t i = 0; i < expected.sites.size(); ++i) {
    ASSERT_EQ(subject.calls(static_cast<int>(i)), expected.calls[i])
        << "at " << std::hex << expected.sites[i].address << "; " << subject.module().problem();
  }
  EXPECT_EQ(subject.module().names(), proto::Module::NAMES_DWARF);
  EXPECT_EQ(subject.module().problem(), "");
}

}  // namespace alloctrace::testing

int main(int argc, char** argv) {
  alloctrace::symbolizer::serve_if_worker(argc, argv);
  // No tool that the tests run may leave this machine.
  setenv("no_proxy", "*", 1);
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
