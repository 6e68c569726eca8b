#include "inprocess/recorder/rule_cache.h"

#include <string.h>

#include "inprocess/recorder/waiting.h"

enum { RULE_SETS = 1 << 15, RULE_WAYS = 4 };

// An entry's tail is the rule. Its head is the key, which is the low bits of `unloads` and the
// address, mixed with the rule so that halves of two entries never make a third.
static struct word_pair (*sets)[RULE_WAYS];
static __u64 unloads = 1;

static __u64 mix(__u64 key, __u64 rule) { return key ^ rule * 0x9e3779b97f4a7c15; }

bool create_rule_cache(void) {
  sets = map_private(RULE_SETS * sizeof *sets);
  return sets != NULL;
}

void forget_rules(void) {
  if ((uint16_t)ADD(unloads, 1) == UINT16_MAX) memset(sets, 0, RULE_SETS * sizeof *sets);
}

__u64 count_unloads(void) { return LOAD(unloads); }

static void remember(struct word_pair* set, __u64 key, __u64 rule) {
  static unsigned evictions;
  int way = 0;
  while (way < RULE_WAYS && set[way].head && mix(set[way].head, set[way].tail) >> 48 == key >> 48)
    ++way;
  if (way == RULE_WAYS) way = (int)(ADD(evictions, 1) % RULE_WAYS);
  STORE(set[way].tail, rule);
  STORE(set[way].head, mix(key, rule));
}

bool find_rule(uintptr_t pc, bool is_guess, struct unwind_rule* rule) {
  *rule = (struct unwind_rule){.kind = UNWIND_UNMAPPED};
  if (pc > RECORD_VALUE_MASK || pc < PAGE_BYTES) return true;
  const __u64 generation = LOAD(unloads);
  const __u64 key = generation << 48 | pc;
  // Neighbouring code shares pages of the cache.
  struct word_pair* set = sets[((pc >> 4) + (pc >> 19) * 0x9e37) % RULE_SETS];
  for (int way = 0; way < RULE_WAYS; ++way) {
    const __u64 known = LOAD(set[way].tail);
    if (LOAD(set[way].head) != mix(key, known)) continue;
    __builtin_memcpy(rule, &known, sizeof known);
    return true;
  }
  // A doubtful answer must not be taken for that to a later question.
  static __u64 doubts;
  const struct word_pair question = {
      record_head(QUESTION_RULE, is_guess ? QUESTION_GUESSED : 0, LOAD(doubts), pc), generation};
  __u64 answer = 0;
  if (!ask(question, NULL, &answer)) return false;
  __builtin_memcpy(rule, &answer, sizeof answer);
  if (rule->kind == UNWIND_PERHAPS_UNMAPPED) {
    ADD(doubts, 1);
  } else {
    remember(set, key, answer);
  }
  return true;
}
