# The tables of a Go 1.20 program with one function and one inlined call. A real one's are too large
# to mutate well.
  .text
text:
  .fill 0x100, 1, 0x90

  .section .gopclntab, "a"
table:
  .long 0xfffffff1
  .byte 0, 0, 1, 8
  .quad 1, 1, 0
  .quad names - table, unit_files - table, file_names - table, values - table, functions - table
names:
  .asciz "main.outer"
inner:
  .asciz "main.inner"
unit_files:
  .long 0
file_names:
  .asciz "/src/main.go"
values:
  .byte 0
files:
  .byte 2, 0x80, 2, 0
lines:
  .byte 20, 0x40, 2, 0xc0, 1, 0
inline_indexes:
  .byte 0, 0x40, 2, 0x40, 1, 0x80, 1, 0
  .balign 4
functions:
  .long 0, function - functions, 0x100, 0
function:
  .long 0, 0, 0, 0, 0, files - values, lines - values, 3, 0, 9
  .byte 0, 0, 0, 4
  .long 0, 0, inline_indexes - values
  .long -1, -1, -1, 0
inline_tree:
  .long 0, inner - names, 4, 1

  .section .noptrdata, "aw"
  .quad table
  .irp part, names, unit_files, file_names, values, functions
  .quad \part, 22, 22
  .endr
  .fill 6, 8, 0
  .quad text
  .fill 15, 8, 0
  .quad inline_tree
