#include "primitives/inference.h"

#include "core/check.h"
#include "core/element.h"

namespace sorus::prim {

void infer_outputs(const char* op, Signature& signature, ListView<Layout> layouts) {
  if (signature.outputs.empty()) return signature.outputs.assign(layouts.begin(), layouts.end());
  SORUS_CHECK(signature.outputs.size() == layouts.size(), "{}: expected {} outputs, but got {}", op, layouts.size(),
              signature.outputs.size());
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Layout &given = signature.outputs[i], &wanted = layouts[i];
    SORUS_CHECK(given.present == wanted.present && given.dtype == wanted.dtype && given.sizes == wanted.sizes &&
                    given.strides == wanted.strides,
                "{}: output {} must be {} with shape {} and strides {}", op, i, wanted.dtype, wanted.sizes,
                wanted.strides);
  }
}

void check_packed(const char* op, const Layout& operand, DType dtype, int64_t numel) {
  SORUS_CHECK(!operand.present || (operand.dtype == dtype && operand.numel() == numel && operand.is_contiguous()),
              "{}: expected {} contiguous {} elements, but got {} with shape {} and strides {}", op, numel, dtype,
              operand.dtype, operand.sizes, operand.strides);
}

void check_float_rows(const char* op, const Layout& operand) {
  check_packed(op, operand, is_narrow_float(operand.dtype) ? operand.dtype : DType::Float32, operand.numel());
}

}  // namespace sorus::prim
