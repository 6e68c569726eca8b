// How a program begins, and how it calls the kernel.
#pragma once

#include <stdint.h>

#define LOADER "ld-linux-x86-64.so.2"

enum { PAGE_BYTES = 4096, STACK_ALIGNMENT = 16 };

// Calls launch() with the first stack pointer.
__asm__(
    ".text\n"
    ".globl _start\n"
    "_start:\n"
    "  xor %ebp, %ebp\n"
    "  mov %rsp, %rdi\n"
    "  call launch\n");

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long fourth __asm__("r10") = d;
  register long fifth __asm__("r8") = e;
  register long sixth __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
                   : "rcx", "r11", "memory");
  return number;
}

__attribute__((noreturn)) static inline void enter(uintptr_t entry, const uintptr_t* stack) {
  __asm__ volatile("mov %1, %%rsp; jmp *%0" : : "a"(entry), "c"(stack), "d"(0) : "memory");
  __builtin_unreachable();
}
