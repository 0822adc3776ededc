// Contractions of labelled dimensions, reduced to batched matrix products.
#include <algorithm>
#include <bitset>

#include "core/check.h"
#include "core/layout.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/linalg.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

// A label is an upper-case letter, a lower-case one, or a dimension of the ellipsis counted from its end.
constexpr int64_t kLetters = 52;
constexpr int64_t kLabels = kLetters + kMaxDims;
constexpr int64_t kEllipsis = -1;

using LabelSet = std::bitset<kLabels>;

LabelSet set_of(IntList labels) {
  LabelSet set;
  for (const int64_t label : labels) set.set(label);
  return set;
}

/// The size of `labels` if `label` is not there.
int64_t position(IntList labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}

bool contains(IntList labels, int64_t label) { return position(labels, label) < std::ssize(labels); }

std::string spelling(int64_t label) {
  if (label >= kLetters) return "...";
  return std::string(1, static_cast<char>(label < 26 ? 'A' + label : 'a' + label - 26));
}

Shape parse_subscripts(std::string_view text) {
  Shape labels;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter >= 'A' && letter <= 'Z') {
      labels.push_back(letter - 'A');
    } else if (letter >= 'a' && letter <= 'z') {
      labels.push_back(letter - 'a' + 26);
    } else if (letter != ' ') {
      SORUS_CHECK(text.substr(i, 3) == "..." && !contains(labels, kEllipsis),
                  "einsum: subscripts are ASCII letters and at most one '...', but got '{}'", text);
      labels.push_back(kEllipsis);
      i += 2;
    }
  }
  return labels;
}

Shape spell_out_ellipsis(IntList subscripts, int64_t dims) {
  Shape labels;
  for (const int64_t label : subscripts) {
    if (label != kEllipsis) labels.push_back(label);
    for (int64_t dim = dims; label == kEllipsis && dim-- > 0;) labels.push_back(kLetters + dim);
  }
  return labels;
}

/// A tensor with a label for each dimension.
struct Term {
  Tensor tensor;
  Shape labels;

  void take_diagonals() {
    for (int64_t dim = 0; dim < std::ssize(labels);) {
      const int64_t label = labels[dim];
      const int64_t first = position(labels, label);
      if (first == dim) {
        ++dim;
        continue;
      }
      SORUS_CHECK(tensor.size(first) == tensor.size(dim), "einsum: subscript {} is repeated with sizes {} and {}",
                  spelling(label), tensor.size(first), tensor.size(dim));
      tensor = movedim(diagonal(tensor, 0, first, dim), -1, first);
      labels.erase(labels.begin() + dim);
    }
  }

  /// Removes the labels that are not in `kept`, and returns the dimensions that had them.
  Shape drop_labels(const LabelSet& kept) {
    Shape dims;
    for (int64_t dim = std::ssize(labels); dim-- > 0;) {
      if (kept[labels[dim]]) continue;
      dims.push_back(dim);
      labels.erase(labels.begin() + dim);
    }
    return dims;
  }

  void sum_all_but(const LabelSet& kept, std::optional<DType> dtype) {
    if (const Shape dims = drop_labels(kept); !dims.empty()) tensor = sum(tensor, dims, false, dtype);
  }

  /// With the dimensions in this order, and one of size 1 for each label that it lacks.
  Tensor arranged(IntList order) const {
    Shape dims;
    for (const int64_t label : order) {
      if (contains(labels, label)) dims.push_back(position(labels, label));
    }
    Tensor result = permute(tensor, dims);
    for (int64_t dim = 0; dim < std::ssize(order); ++dim) {
      if (!contains(labels, order[dim])) result = unsqueeze(result, dim);
    }
    return result;
  }
};

Shape joined(IntList a, IntList b, IntList c) {
  Shape all = a;
  all.append(b);
  all.append(c);
  return all;
}

class Contraction {
 public:
  Contraction(std::string_view equation, TensorList operands) {
    SORUS_CHECK(!operands.empty(), "einsum: at least one operand is needed");
    const size_t arrow = equation.find("->");
    read_operands(equation.substr(0, arrow), operands);
    if (arrow == std::string_view::npos) {
      output_ = spell_out_ellipsis(kEllipsis, ellipsis_dims_);
      for (int64_t label = 0; label < kLetters; ++label) {
        if (uses_[label] == 1) output_.push_back(label);
      }
    } else {
      output_ = spell_out_ellipsis(parse_subscripts(equation.substr(arrow + 2)), ellipsis_dims_);
    }
    for (const int64_t label : output_) {
      SORUS_CHECK(uses_[label] > 0 && !contains(order_, label),
                  "einsum: the output's subscript {} must appear in an operand, and only once in the output of '{}'",
                  spelling(label), equation);
      order_.push_back(label);
    }
    for (int64_t label = 0; label < kLabels; ++label) {
      if (uses_[label] > 0 && !contains(output_, label)) order_.push_back(label);
    }
  }

  Tensor evaluate() {
    for (Term& term : terms_) squeeze_broadcast_dims(term);
    Term result = terms_[0];
    for (size_t next = 1; next < terms_.size(); ++next) {
      LabelSet kept = set_of(output_);
      for (size_t later = next + 1; later < terms_.size(); ++later) kept |= set_of(terms_[later].labels);
      result = contract(std::move(result), terms_[next], kept);
    }
    result.sum_all_but(set_of(output_), std::nullopt);
    return result.arranged(output_);
  }

 private:
  void read_operands(std::string_view text, TensorList operands) {
    const size_t count = std::count(text.begin(), text.end(), ',') + 1;
    SORUS_CHECK(count == operands.size(), "einsum: '{}' names {} operands, but {} were given", text, count,
                operands.size());
    for (const Tensor& operand : operands) {
      const std::string_view piece = text.substr(0, text.find(','));
      text.remove_prefix(std::min(piece.size() + 1, text.size()));
      const Shape subscripts = parse_subscripts(piece);
      const bool has_ellipsis = contains(subscripts, kEllipsis);
      const int64_t unnamed = operand.dim() - std::ssize(subscripts) + has_ellipsis;
      SORUS_CHECK(has_ellipsis ? unnamed >= 0 : unnamed == 0,
                  "einsum: subscripts '{}' do not fit an operand of shape {}", piece, operand.sizes());
      ellipsis_dims_ = std::max(ellipsis_dims_, unnamed);
      terms_.push_back({operand, spell_out_ellipsis(subscripts, unnamed)});
      note_sizes(terms_.back());
      terms_.back().take_diagonals();
    }
  }

  void note_sizes(const Term& term) {
    for (int64_t dim = 0; dim < std::ssize(term.labels); ++dim) {
      const int64_t label = term.labels[dim];
      const int64_t size = term.tensor.size(dim);
      if (uses_[label]++ == 0 || sizes_[label] == 1) sizes_[label] = size;
      SORUS_CHECK(size == 1 || size == sizes_[label],
                  "einsum: subscript {} has sizes {} and {}, which do not broadcast", spelling(label), sizes_[label],
                  size);
    }
  }

  void squeeze_broadcast_dims(Term& term) const {
    LabelSet full;
    for (int64_t dim = 0; dim < std::ssize(term.labels); ++dim) {
      full[term.labels[dim]] = term.tensor.size(dim) == sizes_[term.labels[dim]];
    }
    if (const Shape dims = term.drop_labels(full); !dims.empty()) term.tensor = squeeze(term.tensor, dims);
  }

  Shape in_order(const LabelSet& set) const {
    Shape labels;
    for (const int64_t label : order_) {
      if (set[label]) labels.push_back(label);
    }
    return labels;
  }

  Shape sizes_of(IntList labels) const {
    Shape sizes;
    for (const int64_t label : labels) sizes.push_back(sizes_[label]);
    return sizes;
  }

  /// The batch dimensions stay apart, because merging them could need a copy.
  Tensor as_matrices(const Term& term, IntList batch, IntList rows, IntList columns) const {
    const Shape sizes =
        joined(sizes_of(batch), checked_numel("einsum", sizes_of(rows)), checked_numel("einsum", sizes_of(columns)));
    return reshape(term.arranged(joined(batch, rows, columns)), sizes);
  }

  Term contract(Term x, Term y, const LabelSet& kept) const {
    x.sum_all_but(kept | set_of(y.labels), x.tensor.dtype());
    y.sum_all_but(kept | set_of(x.labels), y.tensor.dtype());
    const LabelSet in_x = set_of(x.labels);
    const LabelSet in_y = set_of(y.labels);
    const Shape summed = in_order(in_x & in_y & ~kept);
    if (summed.empty()) {
      const Shape labels = in_order(in_x | in_y);
      return {x.arranged(labels) * y.arranged(labels), labels};
    }
    const Shape batch = in_order(in_x & in_y & kept);
    Shape rows = in_order(in_x & ~in_y);
    Shape columns = in_order(in_y & ~in_x);
    if (!rows.empty() && !columns.empty() && position(order_, columns.back()) < position(order_, rows.front())) {
      std::swap(x, y);  // The product then comes out in the order of the output.
      std::swap(rows, columns);
    }
    const Shape labels = joined(batch, rows, columns);
    const Tensor product = matmul(as_matrices(x, batch, rows, summed), as_matrices(y, batch, summed, columns));
    return {view(product, sizes_of(labels)), labels};
  }

  std::vector<Term> terms_;
  Shape output_;
  /// The output's labels, then the others.
  Shape order_;
  int64_t ellipsis_dims_ = 0;
  int64_t uses_[kLabels] = {};
  int64_t sizes_[kLabels] = {};
};

/// One side of `tensordot`, as a matrix whose rows are the free dimensions. Their sizes are appended to `free_sizes`.
Tensor free_by_contracted(const Tensor& tensor, IntList contracted, Shape& free_sizes) {
  Shape free;
  int64_t rows = 1;
  int64_t columns = 1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const bool is_free = !contains(contracted, dim);
    (is_free ? rows : columns) *= tensor.size(dim);
    if (!is_free) continue;
    free.push_back(dim);
    free_sizes.push_back(tensor.size(dim));
  }
  return reshape(permute(tensor, joined(free, contracted, {})), {rows, columns});
}

}  // namespace

Tensor einsum(std::string_view equation, TensorList operands) { return Contraction(equation, operands).evaluate(); }

Tensor tensordot(const Tensor& a, const Tensor& b, IntList dims_a, IntList dims_b) {
  SORUS_CHECK(dims_a.size() == dims_b.size(), "tensordot: dimensions {} and {} must be equally many", dims_a, dims_b);
  SORUS_CHECK(a.dtype() == b.dtype(), "tensordot: the operands must have the same dtype, but are {} and {}", a.dtype(),
              b.dtype());
  const Shape in_a = wrap_dims("tensordot", dims_a, a.dim());
  const Shape in_b = wrap_dims("tensordot", dims_b, b.dim());
  Tensor left = a;
  Tensor right = b;
  for (size_t i = 0; i < in_a.size(); ++i) {
    const int64_t size_a = a.size(in_a[i]);
    const int64_t size_b = b.size(in_b[i]);
    if (size_a == size_b) continue;
    SORUS_CHECK(size_a == 1 || size_b == 1,
                "tensordot: dimensions {} of shape {} do not match dimensions {} of shape {}", dims_a, a.sizes(),
                dims_b, b.sizes());
    if (size_b == 1) left = sum(left, in_a[i], true, a.dtype());
    if (size_a == 1) right = sum(right, in_b[i], true, b.dtype());
  }
  Shape sizes;
  left = free_by_contracted(left, in_a, sizes);
  right = free_by_contracted(right, in_b, sizes);
  return view(mm(left, t(right)), sizes);
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims) {
  SORUS_CHECK(dims >= 0 && dims <= std::min(a.dim(), b.dim()),
              "tensordot: {} dimensions cannot be contracted between shapes {} and {}", dims, a.sizes(), b.sizes());
  Shape dims_a;
  Shape dims_b;
  for (int64_t dim = 0; dim < dims; ++dim) {
    dims_a.push_back(dim - dims);
    dims_b.push_back(dim);
  }
  return tensordot(a, b, dims_a, dims_b);
}

Tensor inner(const Tensor& input, const Tensor& other) {
  if (input.dim() == 0 || other.dim() == 0) return input * other;
  SORUS_CHECK(input.size(-1) == other.size(-1), "inner: shapes {} and {} must end in the same size", input.sizes(),
              other.sizes());
  return tensordot(input, other, {-1}, {-1});
}

Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight, const Tensor& bias) {
  SORUS_CHECK(
      weight.dim() == 3 && input1.dim() > 0 && input1.dim() == input2.dim() &&
          input1.sizes().drop_last(1) == input2.sizes().drop_last(1) && input1.size(-1) == weight.size(1) &&
          input2.size(-1) == weight.size(2),
      "bilinear: the inputs and the weight must have shapes [..., m], [..., n] and [out, m, n], but have {}, {} "
      "and {}",
      input1.sizes(), input2.sizes(), weight.sizes());
  SORUS_CHECK(!bias.defined() || bias.sizes() == weight.sizes().first(1),
              "bilinear: the bias must have shape [{}], but has {}", weight.size(0), bias.sizes());
  const Tensor result = contiguous(einsum("...n,omn,...m->...o", {input2, weight, input1}));
  return bias.defined() ? result + bias : result;
}

namespace {

const schema::Rows kRows = {
    {"_einsum(equation, *operands)", kFunction, einsum},
    {"_tensordot(a, b, dims_a, dims_b)", kFunction | kOut,
     static_cast<Tensor (*)(const Tensor&, const Tensor&, IntList, IntList)>(tensordot)},
    {"_tensordot(a, b, dims)", kFunction | kOut,
     static_cast<Tensor (*)(const Tensor&, const Tensor&, int64_t)>(tensordot)},
    {"inner(input, other)", kFunction | kMethod | kOut, inner},
    {"bilinear(input1, input2, weight, bias=None)", kFunction, bilinear},
    {"nn.functional.bilinear(input1, input2, weight, bias=None)", kFunction, bilinear},
};

}  // namespace
}  // namespace sorus
