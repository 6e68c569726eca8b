#include "inprocess/recorder/rule_cache.h"

#include <string.h>

#include "inprocess/recorder/waiting.h"

enum { RULE_SETS = 1 << 14, RULE_WAYS = 4 };

// An entry's tail is the rule. Its head is the key, which is the low bits of `unloads` and the
// address, mixed with the rule so that halves of two entries never make a third.
#if INJECTED
static struct word_pair sets[RULE_SETS][RULE_WAYS];
#else
static struct word_pair (*sets)[RULE_WAYS];

bool create_rule_cache(void) {
  sets = map_private(RULE_SETS * sizeof *sets);
  return sets != NULL;
}
#endif

static __u64 mix(__u64 key, __u64 rule) { return key ^ rule * 0x9e3779b97f4a7c15; }

void forget_rules(void) {
  if ((uint16_t)ADD(session.unloads, 1) == UINT16_MAX) memset(sets, 0, RULE_SETS * sizeof *sets);
}

static void remember(struct word_pair* set, __u64 key, __u64 rule) {
  static unsigned evictions;
  int way = 0;
  while (way < RULE_WAYS && set[way].head && mix(set[way].head, set[way].tail) >> 48 == key >> 48)
    ++way;
  if (way == RULE_WAYS) way = (int)(ADD(evictions, 1) % RULE_WAYS);
  STORE(set[way].tail, rule);
  STORE(set[way].head, mix(key, rule));
}

static struct unwind_rule rule_in_shared_table(uintptr_t pc, __u64 generation) {
  const struct recorder_region* region = session.region;
  for (const struct shared_table* table = region->tables;
       table != region->tables + SHARED_TABLES && LOAD(table->rows); ++table) {
    if (pc < table->start || pc >= table->end || LOAD(table->unloads) != generation) continue;
    const __u64 offset = pc - table->start + table->offset;
    size_t first = table->first_row;
    for (size_t count = table->rows; count > 1; count -= count / 2) {
      if (region->rows[(first + count / 2) % SHARED_ROWS].file_offset <= offset) first += count / 2;
    }
    return region->rows[first % SHARED_ROWS].rule;
  }
  return (struct unwind_rule){.kind = UNWIND_OMITTED};
}

// A doubtful answer must not be taken for that to a later question.
static bool ask_for_rule(uintptr_t pc, bool is_guess, __u64 generation, struct unwind_rule* rule) {
  static __u64 doubts;
  const struct word_pair question = {
      record_head(QUESTION_RULE, is_guess ? QUESTION_GUESSED : 0, LOAD(doubts), pc), generation};
  __u64 answer = 0;
  if (!ask(question, NULL, &answer)) return false;
  __builtin_memcpy(rule, &answer, sizeof answer);
  if (rule->kind == UNWIND_PERHAPS_UNMAPPED) ADD(doubts, 1);
  return true;
}

bool find_rule(uintptr_t pc, bool is_guess, struct unwind_rule* rule) {
  *rule = (struct unwind_rule){.kind = UNWIND_UNMAPPED};
  if (pc > RECORD_VALUE_MASK || pc < PAGE_BYTES) return true;
  const __u64 generation = LOAD(session.unloads);
  const __u64 key = generation << 48 | pc;
  // Neighbouring code shares pages of the cache.
  struct word_pair* set = sets[((pc >> 4) + (pc >> 18) * 0x9e37) % RULE_SETS];
  for (int way = 0; way < RULE_WAYS; ++way) {
    const __u64 known = LOAD(set[way].tail);
    if (LOAD(set[way].head) != mix(key, known)) continue;
    __builtin_memcpy(rule, &known, sizeof known);
    return true;
  }
  *rule = rule_in_shared_table(pc, generation);
  if (rule->kind == UNWIND_OMITTED && !ask_for_rule(pc, is_guess, generation, rule)) return false;
  __u64 bits = 0;
  __builtin_memcpy(&bits, rule, sizeof bits);
  if (rule->kind != UNWIND_PERHAPS_UNMAPPED) remember(set, key, bits);
  return true;
}
