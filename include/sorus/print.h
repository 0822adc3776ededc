#pragma once

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace sorus {

/// How `to_string` and `operator<<` print a tensor. The options are shared by all threads.
struct PrintOptions {
  int64_t precision = 4;
  /// A tensor with more elements shows only `edge_items` at both ends of each dimension.
  int64_t threshold = 1000;
  int64_t edge_items = 3;
  int64_t line_width = 80;
  /// Without a value, the range of the numbers decides.
  std::optional<bool> scientific = {};
};

PrintOptions get_print_options();
void set_print_options(const PrintOptions& options);

}  // namespace sorus
#pragma GCC visibility pop
