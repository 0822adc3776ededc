// One self-contained HTML page that draws a timeline. Its parts are the files in `page/`, which the build embeds.
#pragma once

#include <string>
#include <vector>

#include "memory/timeline.h"

namespace sorus::diagnostics {

struct Figure {
  std::string label;
  std::string value;
  /// Shown on hover.
  std::string meaning = {};
};

/// What the page says above the chart. Any bytes may be in it, and are shown as text.
struct PageText {
  std::string title;
  std::vector<Figure> figures = {};
  std::vector<std::string> notes = {};
};

std::string timeline_page(const detail::Timeline& timeline, const PageText& text);

}  // namespace sorus::diagnostics
