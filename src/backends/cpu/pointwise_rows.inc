// The vector loop over the rows of a formula's operands. Whoever includes it has defined the `Element` type, the
// namespace `math` of its loads and stores, and the vocabulary of the formulas on a `Value`.

template <prim::Formula>
struct Body;

#define SORUS_FORMULA(name, arity, rule, cost, ...)                                                       \
  template <>                                                                                             \
  struct Body<prim::Formula::name> {                                                                      \
    template <class V>                                                                                    \
    static HWY_INLINE auto apply(V a, [[maybe_unused]] V b, [[maybe_unused]] V c, [[maybe_unused]] V d) { \
      __VA_ARGS__                                                                                         \
    }                                                                                                     \
  };
#include "primitives/pointwise_table.inc"
#undef SORUS_FORMULA

/// The elements that a loop takes in one step. A cheap formula would otherwise spend most of its time on counting.
template <prim::Cost kCost>
constexpr int64_t kStep =
    kCost == prim::Cost::Cheap && HWY_TARGET < HWY_EMU128 ? HWY_MAX(kLanes, HWY_MIN(2 * kLanes, kShortestRow)) : kLanes;
constexpr int64_t kLongestStep = kStep<prim::Cost::Cheap>;

/// Walks one row of an input, without a branch whether it is contiguous or repeats an element.
template <int64_t kCount>
class Cursor {
 public:
  HWY_INLINE Cursor(const LoopInput& input, int64_t row, Element* spare)
      : next_(static_cast<const Element*>(input.data) + row * input.row_stride), step_(input.stride * kCount) {
    if (kCount == 1 || step_ != 0) return;
    const math::Vec repeated = math::splat(*next_);
    math::store(repeated, spare);
    if (kCount > kLanes) math::store(repeated, spare + kLanes);
    next_ = spare;
  }
  HWY_INLINE Value operator[](int64_t index) const { return math::load(next_ + index); }
  HWY_INLINE void advance() { next_ += step_; }
  HWY_INLINE void rewind(int64_t count) { next_ -= step_ != 0 ? count : 0; }

 private:
  const Element* next_;
  int64_t step_;
};

/// A loop, for the helpers that bring awkward rows to whole steps. That way a formula is compiled only once.
struct WholeSteps {
  PointwiseLoop loop;
  size_t arity;
  int64_t step;
};

HWY_NOINLINE HWY_MAYBE_UNUSED void run_padded(const WholeSteps& whole, const LoopInput* inputs, LoopOutput output,
                                              int64_t rows, int64_t columns) {
  alignas(64) Element padded[prim::kMaxArity][kLongestStep];
  LoopInput padded_inputs[prim::kMaxArity];
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < whole.arity; ++i) {
      const Element* values = static_cast<const Element*>(inputs[i].data) + row * inputs[i].row_stride;
      padded_inputs[i] = {inputs[i].stride == 0 ? values : padded[i], inputs[i].stride};
      for (int64_t k = 0; k < whole.step * inputs[i].stride; k += kLanes) {
        math::store(k < columns ? math::load(values + k, HWY_MIN(columns - k, kLanes), 1) : math::splat(1),
                    padded[i] + k);
      }
    }
    whole.loop(padded_inputs, padded[0], whole.step);
    Element* results = static_cast<Element*>(output.data) + row * output.row_stride;
    for (int64_t k = 0; k < kLongestStep && k < columns; ++k) results[k] = padded[0][k];
  }
}

/// The last step of each row overlaps the one before it, and so must read its elements before that writes them.
HWY_NOINLINE HWY_MAYBE_UNUSED void run_in_place(const WholeSteps& whole, const LoopInput* inputs, LoopOutput output,
                                                int64_t rows, int64_t columns) {
  constexpr int64_t kRows = 32;
  const int64_t last = columns - whole.step;
  for (int64_t first = 0; first < rows; first += kRows) {
    const int64_t count = HWY_MIN(kRows, rows - first);
    LoopInput heads[prim::kMaxArity], tails[prim::kMaxArity];
    for (size_t i = 0; i < whole.arity; ++i) {
      const Element* values = static_cast<const Element*>(inputs[i].data) + first * inputs[i].row_stride;
      heads[i] = {values, inputs[i].stride, inputs[i].row_stride};
      tails[i] = {values + last * inputs[i].stride, inputs[i].stride, inputs[i].row_stride};
    }
    Element* results = static_cast<Element*>(output.data) + first * output.row_stride;
    alignas(64) Element held[kRows][kLongestStep];
    whole.loop(tails, {held, kLongestStep}, count, whole.step);
    whole.loop(heads, {results, output.row_stride}, count, columns & -whole.step);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t k = 0; k < whole.step; k += kLanes) {
        math::store(math::load(held[row] + k), results + row * output.row_stride + last + k);
      }
    }
  }
}

template <class Op, size_t kArity, int64_t kCount>
void run(const LoopInput* inputs, LoopOutput output, int64_t rows, int64_t columns) {
  static constexpr WholeSteps kWhole = {run<Op, kArity, kCount>, kArity, kCount};
  const int64_t overlap = -columns & (kCount - 1);
  if (overlap != 0) {
    if (columns < kCount) return run_padded(kWhole, inputs, output, rows, columns);
    for (size_t i = 0; i < kArity; ++i) {
      if (inputs[i].data == output.data) return run_in_place(kWhole, inputs, output, rows, columns);
    }
  }
  alignas(64) Element spare[prim::kMaxArity][kCount];
  for (int64_t row = 0; row < rows && columns > 0; ++row) {
    // Operands past the arity repeat the first one, and are never read.
    Cursor<kCount> a(inputs[0], row, spare[0]), b = a, c = a, d = a;
    if constexpr (kArity > 1) b = {inputs[1], row, spare[1]};
    if constexpr (kArity > 2) c = {inputs[2], row, spare[2]};
    if constexpr (kArity > 3) d = {inputs[3], row, spare[3]};
    Element* results = static_cast<Element*>(output.data) + row * output.row_stride;
    const Element* last = results + columns - kCount;
    while (true) {
      do {
        const math::Vec first = as_vector(Op::apply(a[0], b[0], c[0], d[0]));
        if constexpr (kCount > kLanes) {
          const math::Vec second = as_vector(Op::apply(a[kLanes], b[kLanes], c[kLanes], d[kLanes]));
          math::store(first, results);
          math::store(second, results + kLanes);
        } else {
          math::store(first, results);
        }
        a.advance(), b.advance(), c.advance(), d.advance();
        results += kCount;
      } while (results <= last);
      if (results == last + kCount) break;
      a.rewind(overlap), b.rewind(overlap), c.rewind(overlap), d.rewind(overlap);
      results -= overlap;
    }
  }
}
