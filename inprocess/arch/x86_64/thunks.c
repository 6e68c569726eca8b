// One thunk for each hooked function. It leaves a struct call_frame on the stack and calls
// on_heap_call(), which returns either the call's result or a function to jump to in its place.
#include "abi/recorder.h"

static_assert(MAX_ENTRY_POINTS == 256, "the count below");

#define PUSH(what) "pushq " what "\n.cfi_adjust_cfa_offset 8\n"
#define POP(what) "popq " what "\n.cfi_adjust_cfa_offset -8\n"

// clang-format off
__asm__(".pushsection .text\n"
        ".balign 16\n"
        ".globl heap_thunks, heap_thunk_return\n"
        ".hidden heap_thunks, heap_thunk_return\n"
        ".type heap_thunks, @function\n"
        "heap_thunks:\n"
        ".cfi_startproc\n"
        ".set .Lindex, 0\n"
        ".rept 256\n"
        "endbr64\n"
        "movl $.Lindex, %r11d\n"
        "jmp 1f\n"
        ".balign 16\n"
        ".set .Lindex, .Lindex + 1\n"
        ".endr\n"
        "1:\n"
        PUSH("%rbp") PUSH("%rbx")
        PUSH("%r9") PUSH("%r8") PUSH("%rcx") PUSH("%rdx") PUSH("%rsi") PUSH("%rdi") PUSH("$0")
        "movq %rsp, %rdi\n"
        "movl %r11d, %esi\n"
        "call on_heap_call\n"
        "heap_thunk_return:\n"
        "testq %rdx, %rdx\n"
        "jnz 2f\n"
        ".cfi_remember_state\n"
        "addq $72, %rsp\n"
        ".cfi_adjust_cfa_offset -72\n"
        "ret\n"
        ".cfi_restore_state\n"
        "2: movq %rdx, %r11\n"
        POP("%rdi") POP("%rdi") POP("%rsi") POP("%rdx") POP("%rcx") POP("%r8") POP("%r9")
        "addq $16, %rsp\n"
        ".cfi_adjust_cfa_offset -16\n"
        "jmp *%r11\n"
        ".cfi_endproc\n"
        ".size heap_thunks, . - heap_thunks\n"
        ".popsection\n");
// clang-format on
