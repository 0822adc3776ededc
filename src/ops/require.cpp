#include "ops/require.h"

#include "dispatch/dispatch.h"
#include "ops/schema/row.h"
#include "primitives/require.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/view.h"

namespace sorus {

template <class Exception>
void require(const Tensor& holds, const Tensor& values, std::string_view expectation) {
  prim::RequireAttributes attributes = {.expectation = {}, .is_value_error = std::is_same_v<Exception, ValueError>};
  expectation.copy(attributes.expectation, sizeof(attributes.expectation) - 1);
  run_one({.primitive = prim::require,
           .attributes = attributes,
           .inputs = {contiguous(holds), contiguous(expand_as(values.detach(), holds))}});
}

template void require<Error>(const Tensor&, const Tensor&, std::string_view);
template void require<ValueError>(const Tensor&, const Tensor&, std::string_view);

namespace {

const schema::Rows kRows = {{"_require(holds, values, expectation)", kFunction, require<ValueError>}};

}  // namespace
}  // namespace sorus
