// Most files do not say which of its initializers were trained, so that is told from their types, sizes and uses.
#pragma once

#include <string>
#include <vector>

#include "onnx/body.h"

namespace sorus::onnx {

enum class Role : uint8_t { Constant, Buffer, Parameter };

struct Initializer {
  std::string_view name;
  Slot slot;
  Role role = Role::Constant;
  /// Whether a product or a lookup takes it as its matrix, which a mask or a table of angles is not.
  bool is_matrix = false;
};

/// Sets the roles. `stored` has the values of the initializers and of the Constant nodes.
void assign_roles(std::vector<Initializer>& initializers, const GraphProto& graph, const Body& main,
                  const Frame& stored);

/// A dotted path in a tree of modules for each name. It is the name itself, unless that has an empty part, is taken,
/// or would make one path both a tensor and a module.
std::vector<std::string> module_paths(const std::vector<std::string_view>& names);

}  // namespace sorus::onnx
