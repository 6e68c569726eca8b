#include "cli/top/screen.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <cwchar>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"

#define NCURSES_NOMACROS 1  // or `move` and `erase` would be macros
#include <curses.h>

namespace alloctrace::cli {
namespace {

constexpr int kEscape = 27;
constexpr int kDelete = 127;

// Exactly `columns` cells wide. What the locale cannot show becomes '?'. A line that is cut
// ends in '>', or "104 MiB" could be read as "10".
std::wstring fit_to_cells(std::string_view text, int columns) {
  std::wstring cells;
  while (!text.empty()) {
    mbstate_t state{};
    wchar_t letter = 0;
    size_t length = mbrtowc(&letter, text.data(), text.size(), &state);
    if (length == 0 || length > text.size()) {
      letter = L'?';
      length = 1;
    }
    if (wcwidth(letter) < 0) letter = L'?';
    if (wcwidth(letter) > columns) break;
    columns -= wcwidth(letter);
    cells += letter;
    text.remove_prefix(length);
  }
  if (!text.empty() && columns == 0 && !cells.empty()) {
    columns = wcwidth(cells.back());
    cells.pop_back();
  }
  return cells.append(static_cast<size_t>(columns), text.empty() ? L' ' : L'>');
}

attr_t attributes_of(ScreenLine::Style style) {
  switch (style) {
    case ScreenLine::Style::kBold: return A_BOLD;
    case ScreenLine::Style::kReverse: return A_REVERSE;
    case ScreenLine::Style::kPlain: break;
  }
  return A_NORMAL;
}

bool terminal_has_hung_up() {
  pollfd input{.fd = STDIN_FILENO};
  return poll(&input, 1, 0) > 0;
}

}  // namespace

Result<std::unique_ptr<Screen>> Screen::open() {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) {
    return fail(ErrorKind::kInvalid, "top needs a terminal; `alloctrace ps` prints the same table");
  }
  std::setlocale(LC_CTYPE, "");
  // The portable archive brings the common types, for a root that has none. Its path may have a
  // ':'.
  std::error_code gone;
  const auto bin = std::filesystem::read_symlink("/proc/self/exe", gone).parent_path();
  const UniqueFd bundled(
      ::open((bin / "../lib/alloctrace/bundled/terminfo").c_str(), O_PATH | O_CLOEXEC));
  if (bundled) setenv("TERMINFO_DIRS", (":" + path_of_fd(bundled.get())).c_str(), 0);
  SCREEN* terminal = newterm(nullptr, stdout, stdin);
  if (terminal != nullptr) return std::unique_ptr<Screen>(new Screen(terminal));
  const char* type = std::getenv("TERM");
  return fail(ErrorKind::kUnsupported, "the terminal type '{}' is not known; try TERM=xterm",
              printable(type != nullptr ? type : ""));
}

Screen::Screen(SCREEN* terminal) : terminal_(terminal), rows_(LINES), columns_(COLS) {
  cbreak();
  noecho();
  keypad(stdscr, true);
  curs_set(0);
  set_escdelay(50);
}

Screen::~Screen() {
  endwin();
  delscreen(terminal_);
}

size_t Screen::rows() const { return static_cast<size_t>(rows_); }
size_t Screen::columns() const { return static_cast<size_t>(columns_); }

void Screen::draw(const std::vector<ScreenLine>& lines) {
  werase(stdscr);
  for (size_t row = 0; row < lines.size() && row < rows(); ++row) {
    wattrset(stdscr, static_cast<int>(attributes_of(lines[row].style)));
    mvwaddwstr(stdscr, static_cast<int>(row), 0, fit_to_cells(lines[row].text, columns_).c_str());
  }
  wrefresh(stdscr);
}

Key Screen::read_key(std::chrono::milliseconds timeout) {
  wtimeout(stdscr, static_cast<int>(timeout.count()));
  const int code = wgetch(stdscr);
  rows_ = LINES;
  columns_ = COLS;
  switch (code) {
    case ERR: return terminal_has_hung_up() ? Key::kHangUp : Key::kNone;
    case KEY_UP:
    case 'k': return Key::kUp;
    case KEY_DOWN:
    case 'j': return Key::kDown;
    case KEY_PPAGE: return Key::kPageUp;
    case KEY_NPAGE:
    case ' ': return Key::kPageDown;
    case KEY_HOME: return Key::kHome;
    case KEY_END: return Key::kEnd;
    case KEY_ENTER:
    case KEY_RIGHT:
    case '\n': return Key::kEnter;
    case KEY_BACKSPACE:
    case KEY_LEFT:
    case kDelete:
    case kEscape: return Key::kBack;
    default: return code < kDelete ? static_cast<Key>(code) : Key::kNone;
  }
}

}  // namespace alloctrace::cli
