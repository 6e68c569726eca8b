#include <gtest/gtest.h>

#include "os/process_maps.h"

namespace alloctrace::os {
namespace {

using Bounds = std::vector<std::pair<uint64_t, uint64_t>>;

Bounds bounds_of(const auto& ranges) {
  Bounds bounds;
  for (const auto& range : ranges) bounds.emplace_back(range.start.value, range.end.value);
  return bounds;
}

TEST(Maps, AreSortedIntoCodeAllAndPrivateWritable) {
  const ProcessMaps maps = parse_maps(
      "1000-2000 r--p 00000000 fe:01 42        /opt/my app (deleted)\n"
      "2000-4000 r-xp 00001000 fe:01 42        /opt/my app (deleted)\n"
      "4000-5000 rw-p 00003000 fe:01 42        /opt/my app (deleted)\n"
      "5000-6000 rw-p 00000000 00:00 0         [heap]\n"
      "not a mapping\n"
      "8000-9000 rw-s 00000000 00:01 7         /dev/zero (deleted)\n"
      "a000-b000 rwxp 00000000 00:00 0 \n"
      "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]");
  EXPECT_EQ(bounds_of(maps.all), (Bounds{{0x1000, 0x6000}, {0x8000, 0x9000}, {0xa000, 0xb000}}));
  EXPECT_EQ(bounds_of(maps.private_writable), (Bounds{{0x4000, 0x6000}, {0xa000, 0xb000}}));
  ASSERT_EQ(bounds_of(maps.code),
            (Bounds{{0x2000, 0x4000}, {0xa000, 0xb000}, {0xffffffffff600000, 0xffffffffff601000}}));
  EXPECT_EQ(maps.code[0].path, "/opt/my app (deleted)");
  EXPECT_EQ(maps.code[0].offset.value, 0x1000U);
  EXPECT_EQ(maps.code[0].inode, 42U);
  EXPECT_EQ(maps.code[1].path, "");
}

TEST(Maps, CountARangeOnceThatAReadInPiecesRepeats) {
  const ProcessMaps maps = parse_maps(
      "1000-3000 rw-p 00000000 00:00 0\n"
      "1000-5000 rw-p 00000000 00:00 0\n"
      "4000-5000 rw-p 00000000 00:00 0\n");
  EXPECT_EQ(bounds_of(maps.all), (Bounds{{0x1000, 0x5000}}));
  EXPECT_EQ(bounds_of(maps.private_writable), (Bounds{{0x1000, 0x5000}}));
}

TEST(Maps, GiveEachEntryOfSmapsItsOwnDetails) {
  std::vector<std::array<uint64_t, 3>> found;
  parse_maps_entries(
      "1000-2000 r--p 00000000 fe:01 42        /opt/Rss: 9\n"
      "Pss_Dirty:             1 kB\n"
      "Pss:                   2 kB\n"
      "VmFlags: rd mr\n"
      "2000-3000 rw-p 00000000 00:00 0\n"
      "3000-8000 rw-p 00000000 00:00 0\n"
      "Rss:                  20 kB\n"
      "Pss:                  12 kB",
      [&](const MapsEntry& entry) {
        found.push_back(
            {entry.range.bytes(), entry.details.bytes("Rss"), entry.details.bytes("Pss")});
      });
  EXPECT_EQ(found, (decltype(found){{4096, 0, 2048}, {4096, 0, 0}, {20480, 20480, 12288}}));
}

TEST(Fields, AreFoundOnlyByAWholeKeyAtTheStartOfALine) {
  const Fields fields("Name:\tPPid: 1\nTracerPid:\t7\nPPid:\t42\nCapPrm:\t00ff\nGroups:\n");
  EXPECT_EQ(fields.find("Name"), "PPid: 1");
  EXPECT_EQ(fields.number("PPid"), 42U);
  EXPECT_EQ(fields.number("CapPrm", 16), 255U);
  EXPECT_EQ(fields.find("Groups"), "");
  EXPECT_EQ(fields.find("Pid"), std::nullopt);
  EXPECT_EQ(fields.find("Tracer"), std::nullopt);
}

}  // namespace
}  // namespace alloctrace::os
