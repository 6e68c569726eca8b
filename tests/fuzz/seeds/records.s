# Binary seeds, one to a section, named .TARGET.NAME.

  .macro perf_record name, type, misc
  .section .perf_record.\name
  .long \type
  .short \misc, 0
  .long 100, 101
  .endm
  .macro sample_id
  .long 100, 101
  .quad 5000
  .endm

  perf_record mmap2, 10, 0
  .quad 0x1000, 0x2000, 0, 0, 42, 0, 5
  .asciz "/lib/libc.so.6\0"
  sample_id

  perf_record exec, 3, 0x2000
  .asciz "program"
  sample_id

  perf_record fork, 7, 0
  .long 102, 101
  .quad 5000
  sample_id

  perf_record lost, 2, 0
  .quad 7
  sample_id

  .section .unwind_step.rules
  .quad 0x401000, 0x100, 0x120, 0x140, 0x10000, 0x108, 0x7fff0000
  .fill 10, 8, 0
  .irp kind, 1, 2, 5, 0
  .long 16
  .byte \kind, -2, 0, 0
  .endr
  .fill 16, 8, 0x1230

# abi/recorder.h: a clock, a stack, a block that is resized and freed, a refusal, and a
# chosen block that stays.
.section .ring.calls
.quad 8 << 60, 1
.quad 7 << 60, 1000
.quad 6 << 60 | 1 << 56 | 0x400010, 3 << 48 | 0x400020
.quad 6 << 60 | 2 << 56 | 1 << 48 | 0x400030, 3 << 48
.quad 1 << 60 | 1 << 48 | 0x5000, 3 << 48 | 64
.quad 3 << 60 | 1 << 48 | 0x5000, 1
.quad 4 << 60 | 4 << 56, 1
.quad 1 << 60 | 1 << 48 | 0x6000, 3 << 48 | 128
.quad 2 << 60 | 1 << 56 | 1 << 48 | 0x6000, 0
.quad 5 << 60 | 12 << 16 | 3, 1 << 50
.quad 12 << 60 | 3, 9
.quad 13 << 60 | 1, 9 << 32 | 9
.quad 13 << 60 | 1 << 48 | 1, 1 << 40 | 5 << 32
.quad 13 << 60 | 2 << 48 | 1, 10
.quad 13 << 60 | 3 << 48 | 1, 10
.quad 13 << 60 | 4 << 48 | 1, 1
.quad 1 << 60 | 8 << 56 | 1 << 48 | 0x7000, 3 << 48 | 5000
