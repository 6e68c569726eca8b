/* One segment of code and constants, and one of zeros. Nothing in either needs relocating. */
ENTRY(injected_layout)
PHDRS {
  code PT_LOAD FILEHDR PHDRS FLAGS(5);
  data PT_LOAD FLAGS(6);
  unwind PT_GNU_EH_FRAME;
}
SECTIONS {
  . = SIZEOF_HEADERS;
  .text : { *(.text .text.*) } :code
  heap_hook : { *(heap_hook) }
  __etext = .;
  .rodata : { *(.rodata .rodata.*) }
  .stapsdt.base : { *(.stapsdt.base) }
  .eh_frame_hdr : { eh_frame_hdr_start = .; *(.eh_frame_hdr) } :code :unwind
  .eh_frame : { KEEP(*(.eh_frame)) } :code
  .data : { *(.data .data.* .got .got.plt .tdata .tbss) }
  ASSERT(SIZEOF(.data) == 0, "injected code can have only data that begins as zeros")
  .bss ALIGN(CONSTANT(COMMONPAGESIZE)) : {
    process_page = .;
    . += CONSTANT(COMMONPAGESIZE);
    samples_start = .;
    *sampled_blocks.c.o(.bss .bss.*)
    . = ALIGN(CONSTANT(COMMONPAGESIZE));
    samples_end = .;
    *(.bss .bss.* COMMON)
    . = ALIGN(CONSTANT(COMMONPAGESIZE));
    data_end = .;
  } :data
  .note.stapsdt 0 : { KEEP(*(.note.stapsdt)) }
  /DISCARD/ : { *(.comment .note.GNU-stack .note.gnu.property) }
}
