#include "primitives/check_range.h"

#include "core/check.h"
#include "primitives/inference.h"

namespace sorus::prim {
namespace {

void infer_check_range(Signature& signature) {
  infer_outputs("check_range", signature, {Layout::contiguous(DType::Bool, {})});
}

}  // namespace

const Primitive check_range = {"check_range", kChecksValues, infer_check_range};

void fail_range(Checked checked, Scalar value, Scalar low, Scalar high) {
  switch (checked) {
    case Checked::ClassIndex:
      fail<IndexError>("nll_loss: target {} is out of bounds; classes run from {} to {}", {value, low, high});
    case Checked::Probability:
      fail("binary_cross_entropy: inputs and targets must be from 0 to 1, but got {}", {value});
    case Checked::Variance: fail<ValueError>("gaussian_nll_loss: var must not be negative, but got {}", {value});
    case Checked::Quantile: fail("quantile: q must be from 0 to 1, but got {}", {value});
    case Checked::Sorter: fail("searchsorted: sorter index {} is out of range, {} to {}", {value, low, high});
    case Checked::HistogramRange: fail("histc: the range must be finite, but reaches {}", {value});
    case Checked::CovarianceWeight: break;
  }
  fail("cov: weights must not be negative nor sum to zero, but got {}", {value});
}

}  // namespace sorus::prim
