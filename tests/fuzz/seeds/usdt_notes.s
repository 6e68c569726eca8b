# Two USDT probes, with arguments of every form.
  .text
first:
  nop
second:
  nopl 0(%rax, %rax, 1)
  ret

  .data
semaphore:
  .short 0
variable:
  .quad 0

  .section .stapsdt.base, "a"
base:
  .byte 0

  .macro note site, counter, name, arguments
  .long 8, 2f - 1f, 3
  .asciz "stapsdt"
1:
  .quad \site, base, \counter
  .asciz "otel_memory", "\name", "\arguments"
2:
  .balign 4
  .endm

  .section .note.stapsdt, "", @note
  note first, semaphore, alloc, "8@%rdi -4@-8(%rbp,%rax,4) 8@$0x10 1@%ah"
  note second, 0, free, "8@8+variable(%rip) 8@%fs:variable@dtpoff"
