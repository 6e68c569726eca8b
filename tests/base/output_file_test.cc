#include "base/output_file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/files.h"
#include "tests/support/requirements.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

constexpr uid_t kCaller = 61001;
constexpr uid_t kStranger = 61002;

std::string link_of(uid_t owner, const std::string& target, const std::string& path) {
  fs::create_symlink(target, path);
  EXPECT_EQ(lchown(path.c_str(), owner, owner), 0);
  return path;
}

ErrorKind kind_of_error(const std::string& path) {
  const auto output = OutputFile::create(path);
  return output ? ErrorKind::kInvalid : output.error().kind;
}

TEST(OutputFile, ReplacesAFileOnlyOnCommitAndMakesItPrivate) {
  const ScratchDir dir;
  const std::string path = dir.write("out", "earlier");
  ASSERT_EQ(chmod(path.c_str(), 0666), 0);
  auto output = OutputFile::create(path);
  ASSERT_TRUE(output);
  EXPECT_EQ(read_file(path, 100), "earlier");
  ASSERT_TRUE(output->commit("new"));
  EXPECT_EQ(read_file(path, 100), "new");
  EXPECT_EQ(static_cast<int>(std::filesystem::status(path).permissions()), 0600);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir.path()), {}), 1);
}

TEST(OutputFile, LeavesNothingWithoutACommit) {
  const ScratchDir dir;
  EXPECT_TRUE(OutputFile::create(dir.path("out")));
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST(OutputFile, WritesThroughSymbolicLinks) {
  const ScratchDir dir;
  dir.write("present", "earlier");
  for (const std::string target : {"present", "absent"}) {
    const std::string link = dir.path("to-" + target);
    std::filesystem::create_symlink(target, link);
    ASSERT_TRUE(OutputFile::create(link)->commit("new"));
    EXPECT_TRUE(std::filesystem::is_symlink(link)) << target;
    EXPECT_EQ(read_file(dir.path(target), 100), "new") << target;
  }
}

TEST(OutputFile, WritesPipesAndDevicesInPlace) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  ASSERT_TRUE(OutputFile::create(path_of_fd(writer.get()))->commit("piped"));
  writer.reset();
  EXPECT_EQ(read_all(reader.get(), 100, "the pipe"), "piped");
  EXPECT_THAT(OutputFile::create("/dev/full")->commit("x").error().message,
              HasSubstr("No space left"));
}

// As `-o /dev/stdout >> log` does.
TEST(OutputFile, AddsToAFileThatIsNamedByItsDescriptor) {
  const ScratchDir dir;
  const std::string path = dir.write("log", "earlier ");
  const UniqueFd log(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  std::filesystem::create_symlink(path_of_fd(log.get()), dir.path("stdout"));
  ASSERT_TRUE(OutputFile::create(dir.path("stdout"))->commit("report "));
  ASSERT_TRUE(write_all(log.get(), "later", "log"));
  EXPECT_EQ(read_file(path, 100), "earlier report later");
}

TEST(OutputFile, IsRefusedBeforeTheWork) {
  const ScratchDir dir;
  const std::string file = dir.write("file", "");
  std::filesystem::create_symlink("loop", dir.path("loop"));
  for (const std::string& path :
       {std::string(), dir.path(), dir.path("absent/out"), dir.path("absent/"), file + "/out",
        dir.path("loop"), dir.path(std::string(300, 'x'))}) {
    EXPECT_FALSE(OutputFile::create(path)) << path;
  }
}

TEST(OutputFile, HasMode0600WhateverTheUmask) {
  const ScratchDir dir;
  for (const mode_t mask : {0000, 0777}) {
    const std::string path = dir.path(std::to_string(mask));
    const mode_t before = umask(mask);
    EXPECT_TRUE(OutputFile::create(path)->commit("new"));
    umask(before);
    EXPECT_EQ(fs::status(path).permissions(), fs::perms(0600));
  }
}

TEST(OutputFile, GoesIntoAFolderThatWasReplacedMeanwhile) {
  const ScratchDir dir;
  auto output = OutputFile::create(dir.write("build/out", "earlier"));
  fs::remove_all(dir.path("build"));
  fs::create_directory(dir.path("build"));
  ASSERT_TRUE(output->commit("new"));
  EXPECT_EQ(read_file(dir.path("build/out"), 100), "new");
}

TEST(OutputFile, IsReachedThroughDotDotAndTheLinksOfProc) {
  const ScratchDir dir;
  dir.write("a/b/file", "");
  fs::create_symlink("a/b", dir.path("short"));
  ASSERT_TRUE(OutputFile::create("/proc/self/root" + dir.path("short/../out"))->commit("new"));
  EXPECT_EQ(read_file(dir.path("a/out"), 100), "new");
}

TEST(OutputFile, FollowsNoLinkOfAnotherUser) {
  REQUIRE_ROOT();
  const ScratchDir dir;
  const std::string precious = dir.write("private/precious", "precious");
  const std::string planted = link_of(kStranger, precious, dir.path("planted"));
  // fs.protected_symlinks would allow the one in the stranger's own folder.
  fs::create_directory(dir.path("theirs"));
  ASSERT_EQ(chown(dir.path("theirs").c_str(), kStranger, kStranger), 0);
  ASSERT_EQ(link(link_of(0, precious, dir.path("roots")).c_str(), dir.path("theirs/hard").c_str()),
            0);
  for (const std::string& path :
       {planted, link_of(0, planted, dir.path("ours")),
        link_of(kStranger, precious, dir.path("theirs/out")), dir.path("theirs/hard"),
        link_of(kStranger, "private/absent", dir.path("dangling")),
        link_of(kStranger, "private", dir.path("folder")) + "/precious",
        link_of(kStranger, "/dev/stdout", dir.path("stdout"))}) {
    EXPECT_EQ(kind_of_error(path), ErrorKind::kDenied) << path;
  }
  EXPECT_EQ(read_file(precious, 100), "precious");
  EXPECT_EQ(std::distance(fs::directory_iterator(dir.path("private")), {}), 1);
}

TEST(OutputFile, FollowsNoLinkThatIsPlantedDuringTheWork) {
  REQUIRE_ROOT();
  const ScratchDir dir;
  const std::string precious = dir.write("private/out", "precious");
  auto replaced = OutputFile::create(dir.path("out"));
  link_of(kStranger, precious, dir.path("out"));
  EXPECT_TRUE(replaced->commit("new"));
  EXPECT_EQ(read_file(dir.path("out"), 100), "new");

  auto redirected = OutputFile::create(dir.write("folder/out", ""));
  fs::remove_all(dir.path("folder"));
  link_of(kStranger, "private", dir.path("folder"));
  EXPECT_FALSE(redirected->commit("new"));
  EXPECT_EQ(read_file(precious, 100), "precious");
}

TEST(OutputFile, GivesAnotherUsersFifoOrOpenFileNothing) {
  REQUIRE_ROOT();
  const ScratchDir dir;
  const std::string fifo = dir.path("fifo");
  ASSERT_EQ(mkfifo(fifo.c_str(), 0666), 0);
  const UniqueFd reader(open(fifo.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  ASSERT_TRUE(OutputFile::create(fifo)->commit("ours"));
  EXPECT_EQ(read_all(reader.get(), 100, "the FIFO"), "ours");
  ASSERT_EQ(chown(fifo.c_str(), kStranger, kStranger), 0);
  EXPECT_EQ(kind_of_error(fifo), ErrorKind::kDenied);

  const std::string file = dir.write("file", "theirs");
  ASSERT_EQ(chown(file.c_str(), kStranger, kStranger), 0);
  const UniqueFd held(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  ASSERT_TRUE(OutputFile::create(file)->commit("secret"));
  EXPECT_EQ(read_all(held.get(), 100, file), "theirs");
  struct stat info {};
  ASSERT_EQ(stat(file.c_str(), &info), 0);
  EXPECT_NE(info.st_uid, kStranger);
}

TEST(OutputFile, UnderSudoIsTheCallersAndFollowsTheirLinks) {
  REQUIRE_ROOT();
  const ScratchDir dir;
  const std::string link = link_of(kCaller, "target", dir.path("link"));
  setenv("SUDO_UID", std::to_string(kCaller).c_str(), 1);
  setenv("SUDO_GID", "61003", 1);
  const Status written =
      OutputFile::create(link).and_then([](OutputFile&& file) { return file.commit("new"); });
  unsetenv("SUDO_UID");
  unsetenv("SUDO_GID");
  ASSERT_TRUE(written);
  struct stat info {};
  ASSERT_EQ(stat(dir.path("target").c_str(), &info), 0);
  EXPECT_EQ(std::tuple(info.st_uid, info.st_gid, info.st_mode & 07777),
            std::tuple(kCaller, 61003U, 0600U));
  EXPECT_EQ(kind_of_error(link), ErrorKind::kDenied);
}

}  // namespace
}  // namespace alloctrace::testing
