#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"

struct screen;

namespace alloctrace::cli {

struct ScreenLine {
  enum class Style { kPlain, kBold, kReverse };

  std::string text;
  Style style = Style::kPlain;
};

// A key that types an ASCII character has that character's value.
enum class Key : int {
  kNone = 0,
  kUp = 256,
  kDown,
  kPageUp,
  kPageDown,
  kHome,
  kEnd,
  kEnter,
  kBack,
  kHangUp,  // the terminal has gone
};

// The whole terminal, which is put back as it was when this is destroyed. All ncurses is here.
class Screen {
 public:
  static Result<std::unique_ptr<Screen>> open();
  Screen(const Screen&) = delete;
  ~Screen();

  size_t rows() const;
  size_t columns() const;

  // What does not fit is cut off. No text can act on the terminal.
  void draw(const std::vector<ScreenLine>& lines);

  // kNone after `timeout`, and when the terminal is resized.
  Key read_key(std::chrono::milliseconds timeout);

 private:
  explicit Screen(::screen* terminal);

  ::screen* terminal_;
  int rows_ = 0;
  int columns_ = 0;
};

}  // namespace alloctrace::cli
