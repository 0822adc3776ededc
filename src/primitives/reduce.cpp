#include "primitives/reduce.h"

#include "primitives/inference.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

void infer_reduce(Signature& signature) {
  const auto attributes = signature.attributes.as<ReduceAttributes>();
  const Layout& input = signature.inputs.at(0);
  Shape sizes;
  for (int64_t d = 0; d < input.dim(); ++d) {
    if ((attributes.dims >> d & 1U) == 0) {
      sizes.push_back(input.sizes[d]);
    } else if (attributes.keepdim) {
      sizes.push_back(1);
    }
  }
  check_packed("reduce", signature.inputs.at(1), DType::Float64, checked_numel("reduce", sizes));
  infer_outputs("reduce", signature, {Layout::contiguous(attributes.dtype, sizes)});
}

}  // namespace

const Primitive reduce = {"reduce", 0, infer_reduce, split_reduce};

}  // namespace sorus::prim
