/* withdraw_symbol() writes to the library's own symbol table, and must need no mprotect for it. */
SECTIONS {
  .dynsym : { *(.dynsym) }
} INSERT AFTER .data;
