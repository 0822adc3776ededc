#include "primitives/scan.h"

#include "core/check.h"
#include "primitives/inference.h"

namespace sorus::prim {
namespace {

void infer_scan(Signature& signature) {
  const auto attributes = signature.attributes.as<ScanAttributes>();
  const Layout& input = signature.inputs.at(0);
  const Layout& factors = signature.inputs.at(1);
  SORUS_CHECK(!factors.present || factors.sizes == input.sizes, "scan: factors of shape {} for an input of shape {}",
              factors.sizes, input.sizes);
  const bool has_indices = attributes.scan == Scan::Max || attributes.scan == Scan::Min;
  infer_outputs("scan", signature,
                {Layout::contiguous(attributes.dtype, input.sizes),
                 has_indices ? Layout::contiguous(DType::Int64, input.sizes) : Layout::absent()});
}

}  // namespace

const Primitive scan = {"scan", 0, infer_scan};

}  // namespace sorus::prim
