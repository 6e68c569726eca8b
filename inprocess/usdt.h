// USDT probes, in the note format of SystemTap. They have no semaphores: a probe that nobody
// watches is one instruction, and the library never needs to know whether a tracer is there.
#pragma once

#include "usdt_nop.h"

#define USDT_SITE "990: " USDT_NOP "\n"

// Describes the USDT_SITE before it. Several notes may describe one site.
// clang-format off
#define USDT_NOTE(provider, name, arguments)                              \
  ".ifndef _.stapsdt.base\n"                                              \
  ".pushsection .stapsdt.base, \"aG\", @progbits, .stapsdt.base, comdat\n" \
  ".weak _.stapsdt.base\n"                                                \
  ".hidden _.stapsdt.base\n"                                              \
  "_.stapsdt.base: .byte 0\n"                                             \
  ".popsection\n"                                                         \
  ".endif\n"                                                              \
  ".pushsection .note.stapsdt, \"\", @note\n"                             \
  ".balign 4\n"                                                           \
  ".long 8, 992f - 991f, 3\n"                                             \
  ".asciz \"stapsdt\"\n"                                                  \
  "991: .quad 990b, _.stapsdt.base, 0\n"                                  \
  ".asciz \"" provider "\", \"" name "\", \"" arguments "\"\n"            \
  "992: .balign 4\n"                                                      \
  ".popsection\n"

// Our own provider also has the interval, and whether the thread has allocated nothing since.
#define FIRE_ALLOC_PROBE(block, bytes, weighted_bytes, interval)                   \
  __asm__ volatile(USDT_SITE USDT_NOTE("otel_memory", "alloc", "8@%0 8@%1 8@%2")   \
                   USDT_NOTE("alloctrace", "alloc", "8@%0 8@%1 8@%2 8@%3")         \
                   : : "r"(block), "r"(bytes), "r"(weighted_bytes), "r"(interval))
#define FIRE_FREE_PROBE(block, is_temporary)                                       \
  __asm__ volatile(USDT_SITE USDT_NOTE("otel_memory", "free", "8@%0")              \
                   USDT_NOTE("alloctrace", "free", "8@%0 8@%1")                    \
                   : : "r"(block), "r"(is_temporary))
// clang-format on
