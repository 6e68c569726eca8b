// What hoarder.c can be told to do, and how much it then takes.
#pragma once

enum hoarder_order {
  HOARD_NOTHING = '.',
  HOARD_SMALL_PAGES = 's',
  HOARD_HUGE_PAGES = 'h',
  HOARD_HEAP = 'm',
  HOARD_SWAP = 'w',  // pages out the start of what HOARD_SMALL_PAGES took
};

enum {
  HOARD_MAPPED_BYTES = 400 << 20,
  HOARD_TOUCHED_BYTES = 300 << 20,
  HOARD_SWAPPED_BYTES = 90 << 20,
  HOARD_BLOCKS = 100,
  HOARD_BLOCK_BYTES = 1000,
};
