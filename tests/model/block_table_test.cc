#include "model/block_table.h"

#include <gtest/gtest.h>

#include <random>
#include <unordered_map>

namespace alloctrace::model {
namespace {

using RowsByKey = std::unordered_map<BlockKey, uint32_t>;

Block block_in_row(uint32_t row) { return {{}, row, {}, 0}; }

RowsByKey contents_of(const BlockTable& table) {
  RowsByKey found;
  table.for_each([&](BlockKey key, const Block& block) {
    EXPECT_TRUE(found.emplace(key, block.row()).second);
  });
  return found;
}

TEST(BlockTable, MatchesAPlainMapAsItFillsAndEmpties) {
  std::mt19937_64 random(1);
  BlockTable table;
  RowsByKey expected;
  for (const uint64_t tenths_added : {9, 5, 1}) {
    for (uint32_t step = 0; step < 150'000; ++step) {
      // Zero and all ones are keys like any other.
      const BlockKey key = random() % 2 == 0 ? random() % 50'000 * 16 : ~(random() % 50'000 << 12);
      table.prefetch(key);
      if (random() % 10 < tenths_added) {
        const auto [block, added] = table.try_emplace(key, block_in_row(step));
        ASSERT_EQ(added, expected.emplace(key, step).second);
        ASSERT_EQ(block->row(), expected[key]);
      } else {
        const auto known = expected.extract(key);
        ASSERT_EQ(table.find(key) != nullptr, !known.empty());
        const std::optional<Block> taken = table.take(key);
        ASSERT_EQ(taken.has_value(), !known.empty());
        ASSERT_TRUE(!taken || taken->row() == known.mapped());
      }
    }
    EXPECT_EQ(table.size(), expected.size());
    EXPECT_TRUE(contents_of(table) == expected);
  }
}

TEST(BlockTable, TakesUnder48BytesABlockAtEverySize) {
  for (const uint64_t stride : {48, 4096}) {
    BlockTable table;
    for (uint64_t count = 1; count <= 700'000; ++count) {
      table.try_emplace(0x7f0000000000 + count * stride, block_in_row(0));
      if (count < 300'000) continue;
      ASSERT_LE(table.memory_bytes(), 48 * count) << count << " blocks, " << stride << " apart";
    }
  }
}

TEST(BlockTable, KeysThatShareARouteTakeLittleMore) {
  BlockTable table;
  RowsByKey expected;
  for (BlockKey key = 0; expected.size() < 20'000; ++key) {
    if (absl::HashOf(key) >> 57 != 0) continue;
    table.try_emplace(key, block_in_row(1));
    expected[key] = 1;
  }
  EXPECT_TRUE(contents_of(table) == expected);
  EXPECT_LE(table.memory_bytes(), size_t{3500} << 10);  // splitting on and on takes 3,840 KiB
}

}  // namespace
}  // namespace alloctrace::model
