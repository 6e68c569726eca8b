#include "inprocess/sampled_blocks.h"

#include <errno.h>
#include <sys/mman.h>

enum { CHAIN_BITS = 14, FIRST_NODES = 1024, MAX_CHUNKS = 24 };

// A node never leaves its chain, so a reader needs no protection. One without a block is free.
struct node {
  _Atomic(const void*) block;
  size_t bytes;
  struct node* next;
};

_Atomic uint8_t block_filter[1 << FILTER_BITS];

static _Atomic(struct node*) chains[1 << CHAIN_BITS];

// Each chunk is twice as large as the one before.
static struct node first_chunk[FIRST_NODES];
static _Atomic(struct node*) chunks[MAX_CHUNKS] = {first_chunk};
static _Atomic size_t nodes_used;

// A count that has reached its limit stays there, since it no longer knows how many it stands for.
static void count_in_filter(const void* block, int change) {
  _Atomic uint8_t* slot = &block_filter[filter_slot(block)];
  uint8_t count = *slot;
  while (count != UINT8_MAX && !atomic_compare_exchange_weak(slot, &count, count + change)) {
  }
}

static _Atomic(struct node*)* chain_of(const void* block) {
  return &chains[(uintptr_t)block * 0x9e3779b97f4a7c15 >> (64 - CHAIN_BITS)];
}

static struct node* chunk_at(int index) {
  struct node* chunk = chunks[index];
  if (chunk) return chunk;
  const int saved = errno;
  const size_t bytes = sizeof first_chunk << index;
  void* mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped != MAP_FAILED && !atomic_compare_exchange_strong(&chunks[index], &chunk, mapped)) {
    munmap(mapped, bytes);
  }
  errno = saved;
  return chunks[index];
}

static struct node* new_node(void) {
  size_t number = nodes_used;
  for (;;) {
    const int index = 63 - __builtin_clzl(number / FIRST_NODES + 1);
    struct node* chunk = index < MAX_CHUNKS ? chunk_at(index) : NULL;
    if (!chunk) return NULL;
    if (atomic_compare_exchange_weak(&nodes_used, &number, number + 1)) {
      return &chunk[number + FIRST_NODES - ((size_t)FIRST_NODES << index)];
    }
  }
}

static struct node* find_node(const void* block) {
  struct node* node = *chain_of(block);
  while (node && node->block != block) node = node->next;
  return node;
}

static struct node* claim_node(const void* block) {
  _Atomic(struct node*)* chain = chain_of(block);
  for (struct node* node = *chain; node; node = node->next) {
    const void* none = NULL;
    if (!node->block && atomic_compare_exchange_strong(&node->block, &none, block)) return node;
  }
  struct node* node = new_node();
  if (!node) return NULL;
  node->block = block;
  node->next = *chain;
  while (!atomic_compare_exchange_weak(chain, &node->next, node)) {
  }
  return node;
}

void flag_block(const void* block) { block_filter[filter_slot(block)] = UINT8_MAX; }

bool add_sampled_block(const void* block, size_t bytes) {
  // It is there already if it was freed in a way that the library cannot see.
  struct node* node = find_node(block);
  if (!node) {
    node = claim_node(block);
    if (!node) return false;
    count_in_filter(block, 1);
  }
  node->bytes = bytes;
  return true;
}

size_t take_sampled_block(const void* block) {
  struct node* node = block ? find_node(block) : NULL;
  if (!node) return 0;
  const size_t bytes = node->bytes;
  node->block = NULL;
  count_in_filter(block, -1);
  return bytes;
}
