#include "proto/allocator_kind.h"

#include <utility>

namespace alloctrace::proto {
namespace {

constexpr std::pair<Allocator::Kind, const char*> kAllocatorNames[] = {
    {Allocator::KIND_GLIBC, "glibc"},
    {Allocator::KIND_JEMALLOC, "jemalloc"},
    {Allocator::KIND_OTHER_MALLOC, "malloc"},
    {Allocator::KIND_MIMALLOC, "mimalloc"},
    {Allocator::KIND_MUSL, "musl"},
    {Allocator::KIND_TCMALLOC, "tcmalloc"},
    {Allocator::KIND_POOL, "pool"},
    {Allocator::KIND_GO, "go"},
    {Allocator::KIND_OWN_SAMPLER, "sampler"},
    {Allocator::KIND_FOREIGN_SAMPLER, "otel_memory"},
    {Allocator::KIND_OPERATOR_NEW, "operator new"}};

}  // namespace

Allocator make_allocator(Allocator::Kind kind) {
  Allocator allocator;
  allocator.set_kind(kind);
  for (const auto& [known, name] : kAllocatorNames) {
    if (known == kind) allocator.set_name(name);
  }
  return allocator;
}

void derive_allocator_kinds(Recording& recording) {
  for (Process& process : *recording.mutable_processes()) {
    for (Allocator& allocator : *process.mutable_allocators()) {
      if (allocator.kind() != Allocator::KIND_UNSPECIFIED) continue;
      allocator.set_kind(Allocator::KIND_OTHER_MALLOC);
      for (const auto& [kind, name] : kAllocatorNames) {
        if (allocator.name() == name) allocator.set_kind(kind);
      }
    }
  }
}

}  // namespace alloctrace::proto
