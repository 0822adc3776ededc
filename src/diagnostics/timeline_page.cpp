#include "diagnostics/timeline_page.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "io/json.h"
#include "io/text.h"

namespace sorus::diagnostics {

extern const char* const kTimelineHtml;
extern const char* const kTimelineCss;
extern const char* const kTimelineJs;

namespace {

using detail::Timeline;

/// Five bits to a character, lowest first, with the sign in the lowest bit. `unpack` in timeline.js reads it.
void pack(std::string& text, int64_t number) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  constexpr uint64_t kContinues = 32;
  uint64_t rest = number < 0 ? 2 * static_cast<uint64_t>(-number) - 1 : 2 * static_cast<uint64_t>(number);
  for (; rest >= kContinues; rest /= kContinues) text += kDigits[kContinues + rest % kContinues];
  text += kDigits[rest];
}

io::Value shown(const char* text) { return io::printable(text == nullptr ? "" : text); }

/// Steps repeat, so each is an index into the distinct ones.
void add_steps(io::Dict& data, const std::vector<Timeline::Step>& steps) {
  std::map<std::tuple<int, uintptr_t, uintptr_t, uintptr_t>, int64_t> indices;
  const auto address = [](const char* text) { return reinterpret_cast<uintptr_t>(text); };
  io::List distinct;
  std::string packed;
  for (const auto& [work, kernel, op, line] : steps) {
    const auto [entry, is_new] =
        indices.try_emplace({work, address(kernel), address(op), address(line)}, std::ssize(distinct));
    if (is_new) distinct.emplace_back(io::List{int64_t{work}, shown(kernel), shown(op), shown(line)});
    pack(packed, entry->second);
  }
  data["distinctSteps"] = std::move(distinct);
  data["steps"] = std::move(packed);
}

void add_blocks(io::Dict& data, const std::vector<Timeline::Block>& blocks) {
  int64_t unit = 0;
  for (const Timeline::Block& block : blocks) unit = std::gcd(unit, std::gcd(block.offset, block.bytes));
  unit = std::max<int64_t>(unit, 1);
  std::string packed;
  int64_t lower = 0;
  for (const Timeline::Block& block : blocks) {
    const int marks = int{block.is_recomputed} + 2 * int{block.is_swapped_in} + 4 * int{block.is_swapped_out};
    for (const int64_t number :
         {static_cast<int64_t>(block.kind), int64_t{marks}, block.offset / unit, block.bytes / unit,
          block.lower - lower, block.upper - block.lower, block.step - block.lower}) {
      pack(packed, number);
    }
    lower = block.lower;
  }
  data["unit"] = unit;
  data["blocks"] = std::move(packed);
}

void add_text(io::Dict& data, const PageText& text) {
  io::List figures;
  for (const auto& [label, value, meaning] : text.figures)
    figures.emplace_back(io::List{io::printable(label), io::printable(value), io::printable(meaning)});
  io::List notes;
  for (const std::string& note : text.notes) notes.emplace_back(io::printable(note));
  data["title"] = io::printable(text.title);
  data["figures"] = std::move(figures);
  data["notes"] = std::move(notes);
}

/// Without a `<`, nothing in it can end the element or open a comment.
std::string script_json(const io::Dict& data) {
  std::string safe;
  for (const char character : io::to_json(data)) character == '<' ? safe += "\\u003c" : safe += character;
  return safe;
}

void fill_in(std::string& page, std::string_view mark, std::string_view text) {
  page.replace(page.find(mark), mark.size(), text);
}

}  // namespace

std::string timeline_page(const Timeline& timeline, const PageText& text) {
  io::Dict data;
  add_text(data, text);
  add_steps(data, timeline.steps);
  add_blocks(data, timeline.blocks);
  data["limit"] = timeline.limit_bytes;
  std::string page = kTimelineHtml;
  fill_in(page, "{{style}}", kTimelineCss);
  fill_in(page, "{{script}}", kTimelineJs);
  // Last, since the user's text may look like a mark.
  fill_in(page, "{{data}}", script_json(data));
  return page;
}

}  // namespace sorus::diagnostics
