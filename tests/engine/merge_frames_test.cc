#include "engine/runtimes/merge_frames.h"

#include <gmock/gmock.h>

namespace alloctrace::engine {
namespace {

using proto::Stack;
using ::testing::ElementsAre;
using ::testing::Pair;

// The interpreter is at 100 to 199, and its loop at 150. A runtime frame becomes 1000 + its object.
std::pair<std::vector<uint64_t>, Stack::End> merge(const std::vector<uint64_t>& native,
                                                   const std::vector<runtime_frame>& frames) {
  std::vector<uint64_t> room;
  const model::RawStack stack = merge_frames(
      {native, 1}, frames, {.loop = {{150, 1}}}, {100, 100},
      [](const runtime_frame& frame, uint64_t) { return 1000 + frame.object; }, room);
  return {{stack.addresses.begin(), stack.addresses.end()}, stack.end};
}

runtime_frame called(uint64_t object) { return {.object = object, .kind = PYTHON_FRAME}; }
runtime_frame entered(uint64_t object) { return {.object = object, .kind = PYTHON_ENTRY}; }

TEST(MergeFrames, PutsEachLoopsFramesInItsPlace) {
  EXPECT_THAT(merge({1, 110, 150, 120, 2, 130, 150, 140, 3},
                    {called(1), entered(2), called(3), entered(0)}),
              Pair(ElementsAre(1, 110, 1001, 1002, 2, 1003, 3), Stack::END_ROOT));
}

TEST(MergeFrames, IsNotCompleteUnlessLoopsAndFramesAgree) {
  EXPECT_THAT(merge({1, 150, 3}, {}), Pair(ElementsAre(1, 150, 3), Stack::END_NO_RULE));
  EXPECT_THAT(merge({1, 150, 3}, {called(1)}), Pair(ElementsAre(1, 1001), Stack::END_NO_RULE));
  EXPECT_THAT(merge({1, 150, 3}, {entered(1), entered(2)}),
              Pair(ElementsAre(1, 1001, 3, 1002), Stack::END_NO_RULE));
  EXPECT_EQ(merge({1, 150, 3}, std::vector(MAX_RUNTIME_FRAMES, called(1))).second,
            Stack::END_DEPTH_LIMIT);
}

TEST(MergeFrames, ReplacesGeneratedFramesAndDropsStubs) {
  const runtime_frame stub{.depth = 1, .kind = RUNTIME_STUB};
  EXPECT_THAT(merge({1, 50, 60, 70, 3}, {stub, {.object = 5, .depth = 2, .kind = JAVA_COMPILED}}),
              Pair(ElementsAre(1, 1005, 70, 3), Stack::END_ROOT));
  EXPECT_THAT(merge({50}, {{.kind = RUNTIME_STUB}}).first, ElementsAre(50));
}

}  // namespace
}  // namespace alloctrace::engine
