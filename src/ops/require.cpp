// A check of values that needs no read on the host, for the Python package's own use.
#include "primitives/require.h"

#include "dispatch/dispatch.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

void require(const Tensor& holds, const Tensor& values, std::string_view expectation) {
  prim::RequireAttributes attributes = {};
  expectation.copy(attributes.expectation, sizeof(attributes.expectation) - 1);
  run_one({.primitive = prim::require,
           .attributes = attributes,
           .inputs = {contiguous(holds), contiguous(expand_as(values.detach(), holds))}});
}

const schema::Rows kRows = {{"_require(holds, values, expectation)", kFunction, require}};

}  // namespace
}  // namespace sorus
