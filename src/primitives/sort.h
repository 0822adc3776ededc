// Primitives that order elements. The first three take one input and give values and their int64 indices along `dim`.
#pragma once

#include "primitives/primitive.h"

namespace sorus::prim {

struct SortAttributes {
  int64_t count;  ///< How many of the first elements to give, or `kAll`.
  int32_t dim;
  int16_t descending;
  int16_t stable;  ///< If not, the order of equal elements is the back end's choice.

  static constexpr int64_t kAll = -1;
};

/// A sort in which NaN is the largest. With `kAll` the outputs are laid out like the input; else contiguous.
extern const Primitive sort;

enum class Statistic : int32_t {
  Rank,       ///< The element at `rank` in sorted order.
  Median,     ///< The first NaN, if there is one.
  NanMedian,  ///< Of the elements that are not NaN.
  Mode,
};

struct OrderStatisticAttributes {
  int32_t dim;
  Statistic statistic;
  int64_t rank = 0;
};

/// The outputs are contiguous, with size 1 along `dim`.
extern const Primitive order_statistic;

struct ExtremeAttributes {
  int32_t dim;
  int32_t largest;
};

/// The first NaN, else the first largest or smallest element. The outputs are contiguous, with size 1 along `dim`.
extern const Primitive extreme;

struct SearchAttributes {
  bool right;
  DType dtype;  ///< The result's.
};

/// For each element of input 1, its position in the matching row of input 0, whose last dimension is sorted; a single
/// row serves all. Both are contiguous, and of one dtype: float32, float64 or int64.
extern const Primitive search_sorted;

}  // namespace sorus::prim
