#pragma once

#include <memory>

namespace alloctrace {

template <auto Release>
struct ReleaseWith {
  template <class T>
  void operator()(T* handle) const {
    Release(handle);
  }
};

// Owns a C library's handle, as in `CHandle<Elf, elf_end>`.
template <class T, auto Release>
using CHandle = std::unique_ptr<T, ReleaseWith<Release>>;

}  // namespace alloctrace
