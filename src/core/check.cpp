#include "core/check.h"

#include <fmt/args.h>
#include <fmt/format.h>

#include <atomic>
#include <cstdio>

namespace sorus {
namespace {

void print_warning(const std::string& message) { std::fprintf(stderr, "sorus: warning: %s\n", message.c_str()); }

constinit std::atomic<void (*)(const std::string&)> warning_handler{print_warning};

}  // namespace

std::string FormatArg::number(Scalar value) {
  if (value.is_bool()) return value.to_bool() ? "True" : "False";
  return value.is_integer() ? std::to_string(value.to_int()) : fmt::format("{}", value.to_double());
}

std::string format_message(std::string_view pattern, std::initializer_list<FormatArg> args) {
  fmt::dynamic_format_arg_store<fmt::format_context> store;
  for (const FormatArg& arg : args) store.push_back(arg.text());
  return fmt::vformat(pattern, store);
}

void warn(const std::string& message) { warning_handler.load()(message); }

void set_warning_handler(void (*handler)(const std::string&)) { warning_handler = handler ? handler : print_warning; }

}  // namespace sorus
