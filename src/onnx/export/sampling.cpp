#include "onnx/export/sampling.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/check.h"
#include "onnx/export/comparison.h"
#include "onnx/export/size_one.h"
#include "runtime/host.h"

namespace sorus::onnx::exporting {
namespace {

constexpr size_t kSizesForEachDirection = 9;
constexpr size_t kJointSamples = 10;
constexpr size_t kLeastSizes = 3;
/// Recording computes nothing, and a large size shows limits such as `min(length, 4096)`.
constexpr int64_t kLargeSize = 16384;
/// It comes second, so that a loop over a size is noticed while it is short. Some kernels prepare tables of that
/// length.
constexpr int64_t kHugeSize = int64_t{1} << 19;
constexpr int64_t kGrowth = 32;
constexpr size_t kMostPairedDirections = 8;

/// Symbols that grow together, by the same amount. There are several where the model needs them equal, or their sum.
struct Direction {
  std::vector<size_t> symbols;
  /// The amounts that the model accepts.
  std::vector<int64_t> moves = {};
};

class Sampler {
 public:
  Sampler(const autograd::TensorFunction& function, ListView<Layout> arguments, const std::vector<Symbol>& symbols,
          Guide& guide)
      : function_(function), arguments_(arguments), symbols_(symbols), guide_(guide) {
    for (const Symbol& symbol : symbols) example_.push_back(symbol.example);
  }

  Samples run() {
    guide_.begin(symbols_);
    record_base();
    find_directions();
    record_jointly();
    for (const Direction& direction : directions_) {
      record_small(direction);
      record_large(direction);
    }
    record_ones();
    record_proposed();
    keep_usable();
    check_repeatable();
    Samples result = {.outliers = find_outliers()};
    result.recordings.reserve(samples_.size());
    for (auto& [point, recording] : samples_) result.recordings.push_back(std::move(recording));
    return result;
  }

 private:
  Recording record_at(const Point& point) const { return record(function_, layouts_at(arguments_, symbols_, point)); }

  std::optional<Recording> try_at(const Point& point) {
    for (size_t index = 0; index < symbols_.size(); ++index) {
      if (point[index] < symbols_[index].min || point[index] > symbols_[index].max) return {};
    }
    check_interrupt();
    const auto note = [&](const std::exception& error) {
      if (failure_.empty()) failure_ = format_message("; at {} it raises: {}", {text_of(point), error.what()});
      return std::nullopt;
    };
    try {
      return record_at(point);
    } catch (const Refusal&) {
      throw;
    } catch (const std::runtime_error& error) {
      return note(error);
    } catch (const std::logic_error& error) {
      return note(error);
    }
  }

  std::string text_of(const Point& point) const {
    std::string text;
    for (size_t index = 0; index < point.size(); ++index) {
      text += format_message("{}{}={}", {index ? ", " : "", symbols_[index].name, point[index]});
    }
    return text;
  }

  std::string difference_message(const Point& a, const Point& b, const std::string& where) const {
    return format_message("{}: the model does other work at {} than at {}, first{}",
                          {kOp, text_of(b), text_of(a), where});
  }

  [[noreturn]] void fail_different(const Point& a, const Point& b, const std::string& where) const {
    fail<NotImplementedError>(
        "{}. A branch or a loop on a dynamic size cannot be exported, nor can an array or a list that is made from "
        "one: use tensor ops, give the dimension a min and a max, or leave it fixed",
        {difference_message(a, b, where)});
  }

  [[noreturn]] void fail_fixed(size_t symbol) const {
    fail<ValueError>("{}: '{}' cannot be dynamic, because the model accepts too few other sizes than {}{}",
                     {kOp, symbols_[symbol].name, example_[symbol], failure_});
  }

  /// A size of one hides which dimensions are broadcast, so another stands in for it.
  void record_base() {
    Recording example = record_at(example_);
    const auto small = std::ranges::find_if(example_, [](int64_t size) { return size < 2; });
    if (small == example_.end()) {
      base_ = example_;
      samples_.emplace(base_, std::move(example));
      return;
    }
    for (const int64_t stand_in : {3, 2, 4}) {
      base_ = example_;
      for (int64_t& size : base_) size = size < 2 ? stand_in : size;
      std::optional<Recording> recording = try_at(base_);
      if (!recording) continue;
      if (std::ranges::min(example_) == 1) {
        collapsed_.emplace(example_, std::move(example));
      } else if (const auto where = find_difference(*recording, example, Likeness::Ops)) {
        fail<NotImplementedError>("{}. If the file need not run at that size, export it with a larger example",
                                  {difference_message(base_, example_, *where)});
      }
      samples_.emplace(base_, std::move(*recording));
      return;
    }
    fail_fixed(small - example_.begin());
  }

  /// Returns whether the recording at these sizes joins the others.
  bool sample(const Point& point) {
    if (samples_.contains(point)) return true;
    if (std::ranges::min(point) < 1 || collapsed_.contains(point)) return false;
    std::optional<Recording> recording = try_at(point);
    if (!recording) return false;
    const Recording& base = samples_.at(base_);
    const bool has_one = std::ranges::min(point) == 1;
    if (const auto where = find_difference(base, *recording, Likeness::Work); where || has_one) {
      // Some size within the model may have shrunk to one.
      const bool is_smaller = !std::ranges::equal(point, base_, std::greater_equal());
      if (where && !has_one && (!is_smaller || find_difference(base, *recording, Likeness::Ops))) {
        fail_different(base_, point, *where);
      }
      collapsed_.emplace(point, std::move(*recording));
      return false;
    }
    samples_.emplace(point, std::move(*recording));
    return true;
  }

  static Point moved(Point point, const Direction& direction, int64_t amount) {
    for (const size_t symbol : direction.symbols) point[symbol] += amount;
    return point;
  }

  /// Neighbours show remainders, and multiples suit a model that needs its sizes divisible.
  bool explore(Direction direction) {
    const Symbol& first = symbols_[direction.symbols[0]];
    const int64_t n = base_[direction.symbols[0]];
    const int64_t most = first.max <= kLargeSize ? first.max : n;
    for (const int64_t size : {n + 1,     most,          n + 2,     n + 3,     2 * n + 3,
                               3 * n + 2, 3 * n / 2 + 5, 4 * n + 5, n / 2,     std::max<int64_t>(first.min, 2),
                               2 * n,     3 * n,         4 * n,     5 * n,     n - 1,
                               n - 2,     n - 3,         n / 4,     3 * n / 4, 3 * n / 2,
                               n + 8,     n + 16,        n + 32,    8 * n,     int64_t{3}}) {
      if (direction.moves.size() == kSizesForEachDirection) break;
      if (size < 2 || size == n || std::ranges::count(direction.moves, size - n) > 0) continue;
      if (sample(moved(base_, direction, size - n))) direction.moves.push_back(size - n);
    }
    if (direction.moves.size() + 1 < kLeastSizes) return false;
    directions_.push_back(std::move(direction));
    return true;
  }

  void find_directions() {
    std::vector<size_t> stuck;
    for (size_t symbol = 0; symbol < symbols_.size(); ++symbol) {
      const std::string earlier = std::exchange(failure_, {});
      if (!explore({{symbol}})) stuck.push_back(symbol);
      if (stuck.size() != 1 || stuck[0] != symbol) failure_ = earlier;
    }
    std::set<size_t> left(stuck.begin(), stuck.end());
    std::set<std::vector<size_t>> tried;
    const auto try_group = [&](const std::vector<size_t>& group) {
      if (group.size() < 2 || !tried.insert(group).second || !explore({group})) return;
      for (const size_t symbol : group) left.erase(symbol);
    };
    for (const bool by_dimension : {true, false}) {
      std::map<std::pair<int64_t, int64_t>, std::vector<size_t>> equal;
      for (const size_t symbol : left) {
        equal[{base_[symbol], by_dimension ? symbols_[symbol].axes[0].second : 0}].push_back(symbol);
      }
      for (const auto& [key, group] : equal) try_group(group);
    }
    for (const size_t symbol : std::set(left)) {
      for (const size_t other : stuck) {
        if (other != symbol) try_group({std::min(symbol, other), std::max(symbol, other)});
      }
    }
    if (!left.empty()) fail_fixed(*left.begin());
  }

  /// Tells a product from a sum.
  void record_jointly() {
    uint64_t state = 1;
    for (size_t count = 0; count < kJointSamples && directions_.size() > 1; ++count) {
      Point point = base_;
      for (const Direction& direction : directions_) {
        std::vector<int64_t> moves = direction.moves;
        const auto shrinks = [](int64_t amount) { return amount < 0; };
        if (moves.size() - std::ranges::count_if(moves, shrinks) >= kLeastSizes) std::erase_if(moves, shrinks);
        state = state * 6364136223846793005U + 1442695040888963407U;
        point = moved(point, direction, moves[(state >> 33U) % moves.size()]);
      }
      if (sample(point)) roomy_ = std::ranges::min(point) > std::ranges::min(roomy_.value_or(base_)) ? point : roomy_;
    }
  }

  /// Shows limits such as `min(length, 32)`. The least size may not, since sizes within the model can shrink to one.
  void record_small(const Direction& direction) {
    const size_t first = direction.symbols[0];
    const int64_t n = base_[first], least = std::max<int64_t>(symbols_[first].min, 2);
    for (int64_t size = n / 8; size > least; size /= 4) sample(moved(base_, direction, size - n));
    sample(moved(base_, direction, least - n));
  }

  void record_large(const Direction& direction) {
    const Point from = roomy_.value_or(base_);
    const size_t first = direction.symbols[0];
    const int64_t n = base_[first], most = symbols_[first].max;
    const auto at = [&](int64_t size) { return moved(from, direction, size - from[first]); };
    for (int64_t limit = kLargeSize, reached = n; limit <= kHugeSize; limit *= kGrowth) {
      const int64_t top = n * std::max<int64_t>(limit / n, 2);
      if (most <= top && sample(at(most))) return;
      int64_t size = top;
      while (size > reached && !sample(at(size + 1)) && !sample(at(size))) size = size / n / 2 * n;
      // A table that the model keeps for each size would fill the memory.
      const auto computes_more = [&](const auto& entry) {
        return entry.second.computed_bytes > samples_.at(base_).computed_bytes;
      };
      if (size < top || std::ranges::any_of(samples_, computes_more)) return;
      reached = size;
    }
  }

  /// Each alone, each pair and all together, since a product such as `batch * length` is one only there.
  void record_ones() {
    const auto at_one = [&](const Point& point, const Direction& direction) {
      const size_t first = direction.symbols[0];
      return symbols_[first].min > 1 ? point : moved(point, direction, 1 - point[first]);
    };
    Point all = base_;
    for (const Direction& first : directions_) {
      const Point alone = at_one(base_, first);
      sample(alone);
      if (directions_.size() <= kMostPairedDirections) {
        for (const Direction& second : directions_) sample(at_one(alone, second));
      }
      all = at_one(all, first);
    }
    sample(all);
  }

  void record_proposed() {
    std::vector<std::vector<size_t>> groups;
    groups.reserve(directions_.size());
    for (const Direction& direction : directions_) groups.push_back(direction.symbols);
    for (std::vector<Point> points; !(points = guide_.propose(groups)).empty();) {
      for (const Point& point : points) sample(point);
    }
  }

  /// The first call with a number that does not follow from those of the samples.
  std::optional<std::string> find_stray(const Point& point, const Recording& recording) const {
    std::vector<const Recording*> samples;
    std::vector<std::vector<int64_t>> sizes(point.size());
    const auto note_sizes = [&](const Point& at) {
      for (size_t symbol = 0; symbol < at.size(); ++symbol) sizes[symbol].push_back(at[symbol]);
    };
    for (const auto& [at, sample] : samples_) {
      samples.push_back(&sample);
      note_sizes(at);
    }
    note_sizes(point);
    return find_stray_number(samples, recording, sizes);
  }

  /// The guide does not watch this call, so it shows whether being watched changes what the model does.
  void check_repeatable() const {
    if (symbols_.empty()) return;
    const auto& [point, first] = *samples_.begin();
    const Recording again = record_at(point);
    std::optional<std::string> where = find_difference(first, again, Likeness::Ops);
    if (!where) where = find_stray(point, again);
    SORUS_CHECK_AS(NotImplementedError, !where,
                   "{}: the model does other work in a second call at {}, first{}. It must not depend on earlier "
                   "calls, nor on the exact type of a size: use isinstance(size, int)",
                   kOp, text_of(point), where.value_or(""));
  }

  /// Holds the recordings that could not join the samples against them.
  std::vector<Outlier> find_outliers() const {
    std::set<int64_t> paths;
    for (const auto& [point, recording] : samples_) paths.insert(guide_.path(point));
    std::vector<Outlier> outliers;
    for (const auto& [point, recording] : collapsed_) {
      const bool has_one = std::ranges::min(point) == 1, has_own_path = !paths.contains(guide_.path(point));
      if (!has_one && !has_own_path) continue;
      std::optional<std::string> where = find_difference(samples_.begin()->second, recording, Likeness::Ops);
      if (!where) where = find_stray(point, recording);
      if (where && !has_one) fail_different(base_, point, *where);
      if (has_one && (where || has_own_path)) {
        outliers.push_back({point, difference_message(base_, point, where.value_or(" in a comparison"))});
      }
    }
    std::ranges::sort(outliers, {}, [](const Outlier& outlier) {
      return std::pair(std::ranges::count(outlier.point, 1), outlier.point);
    });
    return outliers;
  }

  /// Sets aside the samples in which a size that varies is zero or one, since the strides of such a dimension say
  /// nothing.
  void drop_collapsed(Likeness likeness) {
    std::vector<int64_t> largest;
    for (const auto& [point, recording] : samples_) {
      const std::vector<int64_t> sizes = all_sizes(recording, likeness);
      largest.resize(sizes.size());
      for (size_t index = 0; index < sizes.size(); ++index) largest[index] = std::max(largest[index], sizes[index]);
    }
    for (auto next = samples_.begin(); next != samples_.end();) {
      const auto sample = next++;
      const auto is_roomy = [](int64_t size, int64_t most) { return size > 1 || size == most; };
      if (std::ranges::equal(all_sizes(sample->second, likeness), largest, is_roomy)) continue;
      collapsed_.insert(samples_.extract(sample));
    }
  }

  void keep_usable() {
    drop_collapsed(Likeness::Work);
    for (const auto& [point, recording] : samples_) {
      const auto& [first_point, first] = *samples_.begin();
      if (const auto where = find_difference(first, recording, Likeness::Calls))
        fail_different(first_point, point, *where);
    }
    drop_collapsed(Likeness::Calls);
    for (size_t symbol = 0; symbol < symbols_.size(); ++symbol) {
      std::set<int64_t> sizes;
      for (const auto& [point, recording] : samples_) sizes.insert(point[symbol]);
      if (sizes.size() < kLeastSizes) fail_fixed(symbol);
    }
  }

  const autograd::TensorFunction& function_;
  ListView<Layout> arguments_;
  const std::vector<Symbol>& symbols_;
  Guide& guide_;
  Point example_;
  Point base_;
  /// Accepted sizes that are all larger than the base's, so that none within the model is likely to be one.
  std::optional<Point> roomy_;
  std::map<Point, Recording> samples_;
  /// The recordings in which a size that varies is zero or one.
  std::map<Point, Recording> collapsed_;
  std::vector<Direction> directions_;
  /// The first error that the model raised.
  std::string failure_;
};

}  // namespace

std::vector<Layout> layouts_at(ListView<Layout> arguments, const std::vector<Symbol>& symbols, const Point& point) {
  std::vector<Shape> shapes;
  for (const Layout& argument : arguments) shapes.emplace_back(argument.sizes);
  for (size_t index = 0; index < symbols.size(); ++index) {
    for (const auto& [argument, dim] : symbols[index].axes) shapes[argument][dim] = point[index];
  }
  std::vector<Layout> layouts;
  for (const Shape& shape : shapes) {
    checked_numel(kOp, shape);
    layouts.push_back(Layout::contiguous(arguments[layouts.size()].dtype, shape));
  }
  return layouts;
}

Samples record_samples(const autograd::TensorFunction& function, ListView<Layout> arguments,
                       const std::vector<Symbol>& symbols, Guide& guide) {
  return Sampler(function, arguments, symbols, guide).run();
}

}  // namespace sorus::onnx::exporting
