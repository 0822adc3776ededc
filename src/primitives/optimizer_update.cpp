#include "primitives/optimizer_update.h"

#include "core/check.h"

namespace sorus::prim {
namespace {

void check_update(const char* op, const Signature& signature, size_t required_states) {
  const Layout& parameter = signature.outputs.at(0);
  const auto check_operand = [&](const char* role, const Layout& operand) {
    SORUS_CHECK(operand.present, "{}: the {} is missing", op, role);
    SORUS_CHECK(is_floating_point(operand.dtype), "{}: the {} must be floating-point, not {}", op, role, operand.dtype);
    SORUS_CHECK(operand.sizes == parameter.sizes, "{}: the {} has shape {}, but the parameter has shape {}", op, role,
                operand.sizes, parameter.sizes);
  };
  check_operand("parameter", parameter);
  check_operand("gradient", signature.inputs.at(0));
  for (size_t i = 1; i <= kUpdateStates; ++i) {
    if (i <= required_states || signature.outputs.at(i).present) check_operand("state", signature.outputs.at(i));
  }
  const Layout& step = signature.outputs.at(kUpdateStep);
  SORUS_CHECK(step.present || required_states == 0, "{}: the step count is missing", op);
  SORUS_CHECK(!step.present || step.numel() == 1, "{}: a step count is one number, but this has shape {}", op,
              step.sizes);
}

}  // namespace

const Primitive sgd_update = {"sgd_update", kUpdatesOutputs, [](Signature& s) { check_update("SGD", s, 0); }};
const Primitive adam_update = {"adam_update", kUpdatesOutputs, [](Signature& s) { check_update("Adam", s, 2); }};
const Primitive rmsprop_update = {"rmsprop_update", kUpdatesOutputs,
                                  [](Signature& s) { check_update("RMSprop", s, 1); }};

}  // namespace sorus::prim
