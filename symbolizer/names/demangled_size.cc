#include "symbolizer/names/demangled_size.h"

#include <llvm/Demangle/ItaniumDemangle.h>

#include <algorithm>
#include <cmath>
#include <memory_resource>
#include <type_traits>
#include <unordered_map>

namespace alloctrace::symbolizer::names {
namespace {

namespace itanium = llvm::itanium_demangle;

// Makes the nodes for LLVM's parser, and adds up the size of each from those of its parts.
class MeasuringAllocator {
 public:
  template <class T, class... Parts>
  T* makeNode(Parts&&... parts) {
    double size = kOwnBytes + (0.0 + ... + size_of(parts));
    if constexpr (std::is_same_v<T, itanium::ParameterPack>) {
      size = note_pack(parts...);
    } else if constexpr (std::is_same_v<T, itanium::ParameterPackExpansion> ||
                         std::is_same_v<T, itanium::SizeofParamPackExpr> ||
                         std::is_same_v<T, itanium::FoldExpr>) {
      size *= longest_pack_;
    } else if constexpr (std::is_same_v<T, itanium::TemplateArgs>) {
      largest_arguments_ = std::max(largest_arguments_, size);
    } else if constexpr (std::is_same_v<T, itanium::ForwardTemplateReference>) {
      ++forward_references_;
    }
    T* node = new (memory_.allocate(sizeof(T), alignof(T))) T(std::forward<Parts>(parts)...);
    sizes_[node] = size;
    return node;
  }

  void* allocateNodeArray(size_t count) { return memory_.allocate((count + 1) * sizeof(void*)); }
  void reset() {}

  // A conversion operator refers to arguments that come after it, which may hold others.
  double total_of(const itanium::Node* root) const {
    return size_of(root) * std::pow(largest_arguments_ / kOwnBytes, forward_references_);
  }

 private:
  static constexpr double kOwnBytes = 4;

  template <class Part>
  double size_of(const Part& part) const {
    if constexpr (std::is_convertible_v<Part, const itanium::Node*>) {
      const auto found = sizes_.find(part);
      return found == sizes_.end() ? 0 : found->second;
    } else if constexpr (std::is_same_v<Part, itanium::NodeArray>) {
      double size = 0;
      for (const itanium::Node* element : part) size += size_of(element);
      return size;
    } else if constexpr (requires { part.size(); }) {
      return static_cast<double>(part.size());
    } else {
      return 0;
    }
  }

  // A pack prints one element at a time, and its expansion then prints it once for each.
  double note_pack(itanium::NodeArray elements) {
    longest_pack_ = std::max(longest_pack_, static_cast<double>(elements.size()));
    double largest = kOwnBytes;
    for (const itanium::Node* element : elements) largest = std::max(largest, size_of(element));
    return largest;
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const itanium::Node*, double> sizes_{&memory_};
  double longest_pack_ = 1;
  double largest_arguments_ = kOwnBytes;
  int forward_references_ = 0;
};

}  // namespace

double demangled_size(std::string_view name) {
  itanium::ManglingParser<MeasuringAllocator> parser(name.begin(), name.end());
  const itanium::Node* root = parser.parse();
  return root == nullptr ? 0 : parser.ASTAllocator.total_of(root);
}

}  // namespace alloctrace::symbolizer::names
