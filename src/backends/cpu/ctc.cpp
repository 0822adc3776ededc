// The forward-backward recursions of Graves et al. (2006), on float64 logarithms. A path's states are the target's
// labels with a blank before, between and after them.
#include "primitives/ctc.h"

#include <cmath>
#include <limits>

#include "backends/cpu/registry.h"
#include "backends/cpu/widen.h"
#include "core/check.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

double log_sum(double a, double b, double c) {
  if (b > a) std::swap(a, b);
  if (c > a) std::swap(a, c);
  if (a == kNever) return a + b + c;
  return a + std::log(1 + std::exp(b - a) + (c == kNever ? 0 : std::exp(c - a)));
}

/// One input of the batch, and its target.
template <class T>
struct Sequence {
  const T* log_probs;
  int64_t steps, stride;
  const int64_t* labels;
  int64_t states, blank;

  int64_t label(int64_t state) const { return state % 2 == 0 ? blank : labels[state / 2]; }
  double emission(int64_t step, int64_t state) const { return log_probs[step * stride + label(state)]; }
  /// Whether a path may reach this state without the blank before it.
  bool skips_to(int64_t state) const { return state >= 2 && state < states && label(state) != label(state - 2); }

  /// Fills in the log-probability of each prefix that ends in each state, and returns that of the target.
  double forward(double* prefixes) const {
    if (steps == 0) return 0;
    for (int64_t s = 0; s < states; ++s) prefixes[s] = s < 2 ? emission(0, s) : kNever;
    for (int64_t t = 1; t < steps; ++t) {
      const double* before = prefixes + (t - 1) * states;
      for (int64_t s = 0; s < states; ++s) {
        prefixes[t * states + s] =
            emission(t, s) + log_sum(before[s], s > 0 ? before[s - 1] : kNever, skips_to(s) ? before[s - 2] : kNever);
      }
    }
    const double* end = prefixes + steps * states;
    return log_sum(end[-1], states > 1 ? end[-2] : kNever, kNever);
  }

  /// Subtracts from `gradient` the share of the paths that emit each label at each step.
  void backward(const double* prefixes, double total, double* suffixes, T* gradient) const {
    for (int64_t s = 0; s < states; ++s) suffixes[s] = s >= states - 2 ? 0 : kNever;
    for (int64_t t = steps - 1; t >= 0; --t) {
      for (int64_t s = 0; s < states; ++s) {
        gradient[t * stride + label(s)] -= static_cast<T>(std::exp(prefixes[t * states + s] + suffixes[s] - total));
        suffixes[s] += emission(t, s);
      }
      for (int64_t s = 0; s < states; ++s) {
        suffixes[s] =
            log_sum(suffixes[s], s + 1 < states ? suffixes[s + 1] : kNever, skips_to(s + 2) ? suffixes[s + 2] : kNever);
      }
    }
  }
};

template <class T>
class CtcKernel final : public Kernel {
 public:
  explicit CtcKernel(const Signature& signature)
      : attributes_(signature.attributes.as<prim::CtcAttributes>()),
        time_(signature.inputs[0].sizes[0]),
        batch_(signature.inputs[0].sizes[1]),
        classes_(signature.inputs[0].sizes[2]),
        width_(signature.inputs[1].sizes.back()),
        in_rows_(signature.inputs[1].dim() == 2),
        // A target that is longer than its input is impossible, and takes no room.
        share_(checked_mul("ctc_loss", time_ + 1, 2 * std::min(width_, time_) + 1)),
        workers_(static_cast<int>(std::min<int64_t>(batch_, get_num_threads()))) {
    needs_ = {checked_mul("ctc_loss", batch_ + share_ * workers_, 8), 100.0 * static_cast<double>(share_ * batch_)};
  }

  void launch(const Launch& launch) const override {
    auto* starts = static_cast<int64_t*>(launch.workspace);
    locate_targets(launch, starts);
    parallel_tasks(batch_, workers_, [&](int64_t i, int worker) {
      double* room = static_cast<double*>(launch.workspace) + batch_ + worker * share_;
      const int64_t steps = launch.input<int64_t>(2)[i], length = launch.input<int64_t>(3)[i];
      const Sequence<T> sequence = {launch.input<T>(0) + i * classes_,    steps,          batch_ * classes_,
                                    launch.input<int64_t>(1) + starts[i], 2 * length + 1, attributes_.blank};
      const double total = length > steps ? kNever : sequence.forward(room);
      const bool dropped = total == kNever && attributes_.zero_infinity;
      launch.output<T>(0)[i] = static_cast<T>(dropped ? 0 : 0 - total);
      if (!attributes_.with_gradient) return;
      T* gradient = launch.output<T>(1) + i * classes_;
      for (int64_t t = 0; t < time_; ++t) {
        T* row = gradient + t * sequence.stride;
        if (t >= steps || total == kNever) {
          std::fill_n(row, classes_, t >= steps || dropped ? 0 : std::numeric_limits<T>::quiet_NaN());
        } else {
          for (int64_t c = 0; c < classes_; ++c) row[c] = std::exp(sequence.log_probs[t * sequence.stride + c]);
        }
      }
      if (total != kNever) sequence.backward(room, total, room + steps * sequence.states, gradient);
    });
  }

 private:
  void locate_targets(const Launch& launch, int64_t* starts) const {
    int64_t used = 0;
    for (int64_t i = 0; i < batch_; ++i) {
      const int64_t steps = launch.input<int64_t>(2)[i], length = launch.input<int64_t>(3)[i];
      SORUS_CHECK(steps >= 0 && steps <= time_, "ctc_loss: input length {} is not from 0 to {}", steps, time_);
      SORUS_CHECK(length >= 0 && length <= width_ - used, "ctc_loss: target length {} is not from 0 to {}", length,
                  width_ - used);
      starts[i] = in_rows_ ? i * width_ : std::exchange(used, used + length);
      for (const int64_t label : std::span(launch.input<int64_t>(1) + starts[i], length)) {
        SORUS_CHECK(label >= 0 && label < classes_, "ctc_loss: label {} is not among {} classes", label, classes_);
      }
    }
    SORUS_CHECK(in_rows_ || used == width_, "ctc_loss: the target lengths add up to {}, but there are {} labels", used,
                width_);
  }

  prim::CtcAttributes attributes_;
  int64_t time_, batch_, classes_, width_;
  bool in_rows_;
  int64_t share_;  ///< The doubles of one worker.
  int workers_;
};

KernelPtr prepare_ctc_loss(const Signature& signature) {
  if (signature.inputs[0].dtype == DType::Float64) return std::make_unique<CtcKernel<double>>(signature);
  return std::make_unique<CtcKernel<float>>(signature);
}

const Registration kCtcLoss(prim::ctc_loss, widened<prepare_ctc_loss>);

}  // namespace
}  // namespace sorus::cpu
