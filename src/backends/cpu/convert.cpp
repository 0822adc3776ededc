#include "backends/cpu/convert.h"

#include "backends/cpu/block_copy.h"
#include "backends/cpu/convert_run.h"
#include "core/check.h"

namespace sorus::cpu {
namespace {

template <class T>
constexpr bool kIsComputeType = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, int64_t>;

}  // namespace

Converter converter(DType from, DType to) {
  if (from == to) return movers(element_size(from)).run;
  if (const Converter vectorised = vector_converter(from, to)) return vectorised;
  const Converter plain = visit_dtype(from, [to]<class From>() {
    return visit_dtype(to, []<class To>() -> Converter {
      if constexpr (!std::is_same_v<From, To> && (kIsComputeType<From> || kIsComputeType<To>)) {
        return convert_run<From, To>;
      }
      return nullptr;
    });
  });
  SORUS_CHECK(plain != nullptr, "converter: there is no direct conversion from {} to {}", from, to);
  return plain;
}

}  // namespace sorus::cpu
