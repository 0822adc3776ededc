// Chooses the sizes at which a model is recorded.
#pragma once

#include "onnx/export/recording.h"

namespace sorus::onnx::exporting {

/// A size that may vary.
struct Symbol {
  std::string name;
  int64_t example;
  int64_t min;
  int64_t max;
  /// Each argument and dimension that has this size.
  std::vector<std::pair<size_t, int64_t>> axes;
};

/// A size for each symbol.
using Point = std::vector<int64_t>;

/// Sees how the model's code compares its sizes, which no recording shows. This one sees nothing.
class Guide {
 public:
  Guide() = default;
  Guide(const Guide&) = delete;
  Guide& operator=(const Guide&) = delete;
  virtual ~Guide() = default;

  /// The calls of the model that follow vary these symbols. It watches only the first call at each point.
  virtual void begin(const std::vector<Symbol>&) {}
  /// Sizes at which the code may take other paths, until there are none. The symbols of a direction grow together.
  virtual std::vector<Point> propose(const std::vector<std::vector<size_t>>& /*directions*/) { return {}; }
  /// Equal for the calls in which all comparisons came out alike.
  virtual int64_t path(const Point&) { return 0; }
};

/// Sizes at which the model does other work, and of which some are one.
struct Outlier {
  Point point;
  std::string difference;
};

struct Samples {
  /// They differ only in their numbers, and each symbol takes several sizes in them.
  std::vector<Recording> recordings;
  /// Those with the fewest ones come first.
  std::vector<Outlier> outliers;
};

/// The layouts of the arguments at these sizes.
std::vector<Layout> layouts_at(ListView<Layout> arguments, const std::vector<Symbol>& symbols, const Point& point);

/// Sizes at which the function throws are left out. Throws `NotImplementedError` if it does other work at sizes other
/// than one.
Samples record_samples(const autograd::TensorFunction& function, ListView<Layout> arguments,
                       const std::vector<Symbol>& symbols, Guide& guide);

}  // namespace sorus::onnx::exporting
