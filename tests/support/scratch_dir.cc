#include "tests/support/scratch_dir.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace alloctrace::testing {

ScratchDir::ScratchDir() : path_(std::filesystem::temp_directory_path() / "alloctrace-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

ScratchDir::~ScratchDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ScratchDir::write(std::string_view name, std::string_view contents) const {
  std::string file = path(name);
  std::filesystem::create_directories(std::filesystem::path(file).parent_path());
  if (!(std::ofstream(file, std::ios::binary) << contents)) {
    throw std::runtime_error("cannot write " + file);
  }
  return file;
}

}  // namespace alloctrace::testing
