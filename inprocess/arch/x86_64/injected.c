// The ways from a trampoline into the hook.
//
// A compiler may know that a function in the same file leaves some scratch registers alone, so
// these keep them all. A trampoline has put rax, r10 and r11 into the three words below the stack
// pointer.
#include "inprocess/recorder/block_choice.h"

#define PUSH(what) "pushq " what "\n.cfi_adjust_cfa_offset 8\n"
#define POP(what) "popq " what "\n.cfi_adjust_cfa_offset -8\n"
#define STATE(field) __builtin_offsetof(struct injected_state, field)
#define THREAD(field) __builtin_offsetof(struct thread_state, field)

// Both checks are copied into trampolines, where r11 holds the address of injected_layout. Each
// runs off its end for a call that is not wanted, and otherwise jumps to 64 bytes before its start.
// clang-format off
#define AT(symbol, offset) symbol " + " offset " - injected_layout"
#define CHECK_FOR_ANY_CALL(wanted)                                         \
  "cmpl $0, " AT("process_page", "%c[every_call]") "(%%r11)\n"             \
  "jne " wanted "\n"                                                       \
  "movq (%%rsp), %%rax\n"                                                  \
  "subq " AT("injected_state", "%c[loader_start]") "(%%r11), %%rax\n"      \
  "cmpq " AT("injected_state", "%c[loader_start] + 8") "(%%r11), %%rax\n"  \
  "jb " wanted "\n"

#undef session
__attribute__((used)) static void define_checks(void) {
  __asm__(".pushsection .text.layout, \"ax\"\n"
          ".globl injected_layout\n"
          ".balign 4\n"
          "injected_layout:\n"
          ".irp place, injected_header, injected_state, process_page, samples_start, samples_end, "
          "process_page, data_end, heap_thunk, heap_thunk_return, .Lallocate, .Lfree, .Lend\n"
          ".long \\place - injected_layout\n"
          ".endr\n"

          ".Lallocate:\n"
          CHECK_FOR_ANY_CALL(".Lallocate - 64")
          "movq %%fs:0, %%r10\n"
          "imull %[factor], %%r10d, %%eax\n"
          "shrl %[home_shift], %%eax\n"
          "shll %[entry_bits], %%eax\n"
          "addq " AT("injected_state", "%c[number]") "(%%r11), %%r10\n"
          "cmpq %%r10, " AT("thread_table", "%c[drawn_for]") "(%%r11, %%rax)\n"
          "jne .Lallocate - 64\n"
          "movq " AT("thread_table", "%c[countdown]") "(%%r11, %%rax), %%r10\n"
          "subq %%rdi, %%r10\n"
          "jbe .Lallocate - 64\n"
          "movq %%r10, " AT("thread_table", "%c[countdown]") "(%%r11, %%rax)\n"

          ".Lfree:\n"
          CHECK_FOR_ANY_CALL(".Lfree - 64")
          "movq %%rdi, %%rax\n"
          "shrq %[filter_bits], %%rax\n"
          "xorl %%edi, %%eax\n"
          "shrl $4, %%eax\n"
          "andl %[filter_mask], %%eax\n"
          "cmpb $0, " AT("block_filter", "0") "(%%r11, %%rax)\n"
          "jne .Lfree - 64\n"
          ".Lend:\n"
          ".popsection\n"
          :
          : [every_call] "i"(__builtin_offsetof(struct process_state, every_call)),
            [loader_start] "i"(STATE(session.loader_start)), [number] "i"(STATE(session.number)),
            [factor] "i"(THREAD_HASH_FACTOR), [home_shift] "i"(32 - THREAD_BITS),
            [entry_bits] "i"(THREAD_ENTRY_BITS), [drawn_for] "i"(THREAD(drawn_for)),
            [countdown] "i"(THREAD(bytes_to_sample)), [filter_bits] "i"(FILTER_BITS),
            [filter_mask] "i"((1 << FILTER_BITS) - 1));
}

// As in thunks.c, with the hook's index in r11.
__asm__(".pushsection .text\n"
        ".balign 16\n"
        ".type heap_thunk, @function\n"
        "heap_thunk:\n"
        ".cfi_startproc\n"
        "endbr64\n"
        "subq $32, %rsp\n"
        ".cfi_adjust_cfa_offset 32\n"
        PUSH("%rbp") PUSH("%rbx")
        PUSH("%r9") PUSH("%r8") PUSH("%rcx") PUSH("%rdx") PUSH("%rsi") PUSH("%rdi") PUSH("$0")
        "movq %rsp, %rdi\n"
        "movl %r11d, %esi\n"
        "call on_heap_call\n"
        "heap_thunk_return:\n"
        "movq %rdx, 72(%rsp)\n"
        "testq %rdx, %rdx\n"
        "cmovnzq 96(%rsp), %rax\n"
        POP("%rdi") POP("%rdi") POP("%rsi") POP("%rdx") POP("%rcx") POP("%r8") POP("%r9")
        "leaq 48(%rsp), %rsp\n"
        ".cfi_adjust_cfa_offset -48\n"
        "movq -16(%rsp), %r10\n"
        "movq -24(%rsp), %r11\n"
        "jnz 1f\n"
        "ret\n"
        "1: jmp *-32(%rsp)\n"
        ".cfi_endproc\n"
        ".size heap_thunk, . - heap_thunk\n"
        ".popsection\n");
// clang-format on
