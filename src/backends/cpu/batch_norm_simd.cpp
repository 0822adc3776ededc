#include "backends/cpu/batch_norm_simd.h"

#include "backends/cpu/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/batch_norm_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sorus::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::kLanes;
using simd::Vec;

template <bool kGrad>
struct Sums {
  HWY_INLINE Sums() : plain(simd::splat(0)), weighted(simd::splat(0)) {}

  /// `fill` is the centre, so that the lanes past the end of a row add nothing.
  template <class Piece>
  HWY_INLINE void add(Piece piece, const CentredSums& operands, int64_t offset, Vec centre, float fill) {
    const Vec centred = piece.load(operands.x + offset, fill) - centre;
    const Vec factor = kGrad ? piece.load(operands.grad + offset) : centred;
    plain = plain + factor;
    weighted = hn::MulAdd(factor, centred, weighted);
  }

  Vec plain, weighted;
};

template <bool kGrad>
HWY_FLATTEN void sum_segments(const SegmentedRows& shape, const CentredSums& operands, double* plain,
                              double* weighted) {
  constexpr int64_t kBlock = 128 * kLanes;  // summed in float32
  for (int64_t segment = 0; segment < shape.segments; ++segment) {
    const float fill = operands.centre[segment];
    const Vec centre = simd::splat(fill);
    plain[segment] = weighted[segment] = 0;
    Sums<kGrad> even, odd;
    int64_t pending = 0;
    for (int64_t row = 0; row < shape.rows; ++row) {
      const int64_t offset = row * shape.stride + segment * shape.length;
      for (int64_t i = 0; i < shape.length;) {
        const int64_t end = HWY_MIN(shape.length, i + kBlock);
        pending += end - i;
        for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
          even.add(simd::Piece<true>{i}, operands, offset, centre, fill);
          odd.add(simd::Piece<true>{i + kLanes}, operands, offset, centre, fill);
        }
        if (i < end) even.add(simd::Piece<false>{i, HWY_MIN(kLanes, end - i)}, operands, offset, centre, fill);
        if (i + kLanes < end) odd.add(simd::Piece<false>{i + kLanes, end - i - kLanes}, operands, offset, centre, fill);
        i = end;
        if (pending >= kBlock || (row == shape.rows - 1 && end == shape.length)) {
          plain[segment] += simd::sum_lanes(even.plain + odd.plain);
          weighted[segment] += simd::sum_lanes(even.weighted + odd.weighted);
          even = odd = Sums<kGrad>();
          pending = 0;
        }
      }
    }
  }
}

template <bool kGrad>
HWY_FLATTEN void sum_columns(const SegmentedRows& shape, const CentredSums& operands, float* plain, float* weighted) {
  constexpr int64_t kRowsTogether = 8;
  for (int64_t first = 0; first < shape.rows; first += kRowsTogether) {
    const int64_t end = HWY_MIN(shape.rows, first + kRowsTogether);
    simd::for_each_piece(shape.segments, [&](auto piece) HWY_ATTR {
      const Vec centre = piece.load(operands.centre);
      Sums<kGrad> sums;
      for (int64_t row = first; row < end; ++row) sums.add(piece, operands, row * shape.stride, centre, 0);
      piece.store(first == 0 ? sums.plain : sums.plain + piece.load(plain), plain);
      piece.store(first == 0 ? sums.weighted : sums.weighted + piece.load(weighted), weighted);
    });
  }
}

template <bool kGrad>
HWY_FLATTEN void apply(const SegmentedRows& given_shape, const CentredAffine& given) {
  const SegmentedRows shape = given_shape;
  const CentredAffine operands = given;
  const auto transform = [&](auto piece, int64_t at, Vec centre, Vec slope, Vec offset, Vec gain) HWY_ATTR {
    const Vec affine = hn::MulAdd(piece.load(operands.x + at) - centre, slope, offset);
    piece.store(kGrad ? hn::MulAdd(piece.load(operands.grad + at), gain, affine) : affine, operands.out + at);
  };
  for (int64_t row = 0; row < shape.rows; ++row) {
    if (shape.length == 1) {
      simd::for_each_piece(shape.segments, [&](auto piece) HWY_ATTR {
        transform(piece, row * shape.stride, piece.load(operands.centre), piece.load(operands.slope),
                  piece.load(operands.offset), piece.load(kGrad ? operands.gain : operands.slope));
      });
      continue;
    }
    for (int64_t i = 0; i < shape.segments; ++i) {
      const Vec centre = simd::splat(operands.centre[i]), slope = simd::splat(operands.slope[i]);
      const Vec offset = simd::splat(operands.offset[i]), gain = simd::splat(kGrad ? operands.gain[i] : 0);
      simd::for_each_piece(shape.length, [&](auto piece) HWY_ATTR {
        transform(piece, row * shape.stride + i * shape.length, centre, slope, offset, gain);
      });
    }
  }
}

HWY_FLATTEN void apply_pooled(const PooledRow& given_row, const CentredAffine& given) {
  const PooledRow row = given_row;
  const CentredAffine operands = given;
  const hn::RebindToSigned<simd::Tag> integers;
  const auto* indices = reinterpret_cast<const float*>(row.indices);
  for (int64_t pixel = 0; pixel < row.width; ++pixel) {
    const prim::Window columns = row.columns[pixel];
    const auto own = hn::Set(integers, static_cast<int32_t>(row.first_index + pixel));
    const float* x = operands.x + pixel * row.channels;
    float* out = operands.out + pixel * row.channels;
    const auto affine = [&](auto piece) HWY_ATTR {
      return hn::MulAdd(piece.load(x) - piece.load(operands.centre), piece.load(operands.slope),
                        piece.load(operands.offset));
    };
    const auto add_window = [&](int64_t i, int64_t j, const auto& so_far) HWY_ATTR {
      const int64_t at = ((row.rows.first + i) * row.pooled_width + columns.first + j) * row.channels;
      simd::for_each_piece(row.channels, [&](auto piece) HWY_ATTR {
        const auto has_won = hn::RebindMask(simd::Tag(), hn::BitCast(integers, piece.load(indices + at)) == own);
        const Vec grad = hn::IfThenElseZero(has_won, piece.load(operands.grad + at));
        piece.store(hn::MulAdd(grad, piece.load(operands.gain), so_far(piece)), out);
      });
    };
    if (row.rows.count == 0 || columns.count == 0) {
      simd::for_each_piece(row.channels, [&](auto piece) HWY_ATTR { piece.store(affine(piece), out); });
      continue;
    }
    add_window(0, 0, affine);
    for (int64_t i = 0; i < row.rows.count; ++i) {
      for (int64_t j = i == 0 ? 1 : 0; j < columns.count; ++j) {
        add_window(i, j, [&](auto piece) HWY_ATTR { return piece.load(out); });
      }
    }
  }
}

void any_segments(const SegmentedRows& shape, const CentredSums& operands, double* plain, double* weighted) {
  (operands.grad ? sum_segments<true> : sum_segments<false>)(shape, operands, plain, weighted);
}

void any_columns(const SegmentedRows& shape, const CentredSums& operands, float* plain, float* weighted) {
  (operands.grad ? sum_columns<true> : sum_columns<false>)(shape, operands, plain, weighted);
}

void any_apply(const SegmentedRows& shape, const CentredAffine& operands) {
  (operands.grad ? apply<true> : apply<false>)(shape, operands);
}

const BatchNormLoops* batch_norm_table() {
  static constexpr BatchNormLoops kLoops = {any_segments, any_columns, any_apply, apply_pooled};
  return &kLoops;
}

}  // namespace
}  // namespace sorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sorus::cpu {

HWY_EXPORT(batch_norm_table);

const BatchNormLoops& batch_norm_loops() {
  select_instruction_set();
  return *HWY_DYNAMIC_DISPATCH(batch_norm_table)();
}

}  // namespace sorus::cpu
#endif
