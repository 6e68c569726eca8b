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

// These two take the size or the block in that register.
#define COUNT_BYTES(bytes, wanted)                                         \
  "movq %%fs:0, %%r10\n"                                                   \
  "imull %[factor], %%r10d, %%eax\n"                                       \
  "shrl %[home_shift], %%eax\n"                                            \
  "shll %[entry_bits], %%eax\n"                                            \
  "addq " AT("injected_state", "%c[number]") "(%%r11), %%r10\n"            \
  "cmpq %%r10, " AT("thread_table", "%c[drawn_for]") "(%%r11, %%rax)\n"    \
  "jne " wanted "\n"                                                       \
  "movq " AT("thread_table", "%c[countdown]") "(%%r11, %%rax), %%r10\n"    \
  "subq %%r" bytes ", %%r10\n"                                             \
  "jbe " wanted "\n"                                                       \
  "movq %%r10, " AT("thread_table", "%c[countdown]") "(%%r11, %%rax)\n"
#define LOOK_UP_BLOCK(block, wanted)                                       \
  "movq %%r" block ", %%rax\n"                                             \
  "shrq %[filter_bits], %%rax\n"                                           \
  "xorl %%e" block ", %%eax\n"                                             \
  "shrl $4, %%eax\n"                                                       \
  "andl %[filter_mask], %%eax\n"                                           \
  "cmpb $0, " AT("block_filter", "0") "(%%r11, %%rax)\n"                   \
  "jne " wanted "\n"

// One of pymalloc's functions, which are called through pointers and so may use any scratch
// register. `check` jumps to 1 for a call that is wanted, and may jump to 2 for another.
#define PYMALLOC_HOOK(check)                                               \
  ".balign %c[hook_bytes]\n"                                               \
  "endbr64\n"                                                              \
  "leaq injected_layout(%%rip), %%r11\n"                                   \
  check                                                                    \
  "2: jmp *injected_state + %c[functions] + .Lindex * %c[stride](%%rip)\n" \
  "1: movl $.Lindex, %%r11d\n"                                             \
  "jmp heap_thunk\n"                                                       \
  ".set .Lindex, .Lindex + 1\n"
#define WANTS_EVERY_CALL "cmpl $0, process_page + %c[every_call](%%rip)\njne 1f\n"
#define SKIP_LARGE "leaq -1(%%rsi), %%rax\ncmpq %[small_bytes], %%rax\njae 2f\n"

#undef session
__attribute__((used)) static void define_checks(void) {
  __asm__(".pushsection .text.layout, \"ax\"\n"
          ".globl injected_layout\n"
          ".balign 4\n"
          "injected_layout:\n"
          ".irp place, injected_header, injected_state, process_page, samples_start, samples_end, "
          "process_page, data_end, heap_thunk, heap_thunk_return, .Lallocate, .Lfree, .Lend, "
          "pymalloc_hooks\n"
          ".long \\place - injected_layout\n"
          ".endr\n"

          ".Lallocate:\n"
          CHECK_FOR_ANY_CALL(".Lallocate - 64")
          COUNT_BYTES("di", ".Lallocate - 64")

          ".Lfree:\n"
          CHECK_FOR_ANY_CALL(".Lfree - 64")
          LOOK_UP_BLOCK("di", ".Lfree - 64")
          ".Lend:\n"

          ".balign %c[hook_bytes]\n"
          "pymalloc_hooks:\n"
          ".cfi_startproc\n"
          ".set .Lindex, %c[first_index]\n"
          ".rept %c[tables]\n"
          PYMALLOC_HOOK(SKIP_LARGE WANTS_EVERY_CALL COUNT_BYTES("si", "1f"))
          PYMALLOC_HOOK("jmp 1f\n")
          PYMALLOC_HOOK("jmp 1f\n")
          PYMALLOC_HOOK(WANTS_EVERY_CALL LOOK_UP_BLOCK("si", "1f"))
          ".endr\n"
          ".cfi_endproc\n"
          ".org pymalloc_hooks + (.Lindex - %c[first_index]) * %c[hook_bytes]\n"
          ".popsection\n"
          :
          : [every_call] "i"(__builtin_offsetof(struct process_state, every_call)),
            [loader_start] "i"(STATE(session.loader_start)), [number] "i"(STATE(session.number)),
            [factor] "i"(THREAD_HASH_FACTOR), [home_shift] "i"(32 - THREAD_BITS),
            [entry_bits] "i"(THREAD_ENTRY_BITS), [drawn_for] "i"(THREAD(drawn_for)),
            [countdown] "i"(THREAD(bytes_to_sample)), [filter_bits] "i"(FILTER_BITS),
            [filter_mask] "i"((1 << FILTER_BITS) - 1), [hook_bytes] "i"(PYMALLOC_HOOK_BYTES),
            [first_index] "i"(FIRST_PYMALLOC_HOOK), [tables] "i"(PYMALLOC_TABLES),
            [functions] "i"(STATE(hooks[0].function)), [stride] "i"(sizeof(struct heap_hook)),
            [small_bytes] "i"(PYMALLOC_MAX_BYTES));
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
