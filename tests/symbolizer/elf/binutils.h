// What binutils say of a file: the independent source of these tests' expected values.
#pragma once

#include <elf.h>
#include <fcntl.h>
#include <gtest/gtest.h>

#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "base/files.h"
#include "tests/support/child.h"

namespace alloctrace::symbolizer {

inline constexpr const char* kLibc = "/usr/lib/x86_64-linux-gnu/libc.so.6";

inline std::string fixture(const std::string& name) { return FIXTURE_DIR "/" + name; }
inline UniqueFd open_file(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}
inline std::string contents(const std::string& path) { return read_file(path, 1 << 26).value(); }
inline uint64_t hex(const std::string& text) { return std::stoull(text, nullptr, 16); }

// The words of each line of a command's output.
inline std::vector<std::vector<std::string>> words_of(const std::vector<std::string>& command) {
  const testing::Outcome outcome = testing::run(command);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  std::vector<std::vector<std::string>> lines;
  std::istringstream text(outcome.out);
  for (std::string line; std::getline(text, line);) {
    std::vector<std::string> words;
    for (size_t end = 0, start = 0; (start = line.find_first_not_of(" \t", end)) != line.npos;) {
      end = line.find_first_of(" \t", start);
      words.push_back(line.substr(start, end - start));
    }
    if (!words.empty()) lines.push_back(std::move(words));
  }
  return lines;
}

// Turns addresses into file offsets.
class LoadHeaders {
 public:
  explicit LoadHeaders(const std::string& path) {
    for (const auto& words : words_of({"/usr/bin/readelf", "-lW", path})) {
      if (words[0] == "LOAD") offsets_[hex(words[2])] = hex(words[1]);
    }
  }

  uint64_t offset_of(uint64_t address) const {
    const auto& [start, offset] = *std::prev(offsets_.upper_bound(address));
    return address - start + offset;
  }

 private:
  std::map<uint64_t, uint64_t> offsets_;
};

// The file offset of each symbol in code.
inline std::map<std::string, uint64_t> code_labels(const std::string& path) {
  const LoadHeaders headers(path);
  std::map<std::string, uint64_t> labels;
  for (const auto& words : words_of({"/usr/bin/nm", "--defined-only", path})) {
    if (words[1] == "t" || words[1] == "T") labels[words[2]] = headers.offset_of(hex(words[0]));
  }
  return labels;
}

inline std::string without_section_headers(std::string image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image.data(), sizeof header);
  header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  std::memcpy(image.data(), &header, sizeof header);
  return image;
}

}  // namespace alloctrace::symbolizer
