#include "core/layout.h"

#include <algorithm>

#include "core/check.h"

namespace sorus {
namespace {

/// The dimension that is `position` places from the innermost in memory.
int64_t dim_at(int64_t position, int64_t rank, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous) return rank - 1 - position;
  if (position == 0) return 1;
  return position == rank - 1 ? 0 : rank - position;
}

int64_t required_rank(MemoryFormat format) { return format == MemoryFormat::ChannelsLast ? 4 : 5; }

/// The dimensions from the innermost in memory. A zero stride says nothing, so its dimension keeps its place.
Shape memory_order(const Layout& layout) {
  Shape order;
  for (int64_t dim = layout.dim() - 1; dim >= 0; --dim) order.push_back(dim);
  for (size_t next = 1; next < order.size(); ++next) {
    size_t moving = next;
    for (size_t other = next; other-- > 0;) {
      const int64_t a = order[other];
      const int64_t b = order[moving];
      if (layout.strides[a] == 0 || layout.strides[b] == 0) continue;
      if (layout.strides[a] < layout.strides[b]) break;
      if (layout.strides[a] > layout.strides[b] || layout.sizes[a] > layout.sizes[b]) {
        std::swap(order[other], order[moving]);
        moving = other;
      }
    }
  }
  return order;
}

}  // namespace

std::string to_string(IntList values) {
  std::string text = "[";
  for (const int64_t value : values) text += (text.size() > 1 ? ", " : "") + std::to_string(value);
  return text + "]";
}

int64_t checked_add(const char* op, int64_t a, int64_t b) {
  int64_t sum = 0;
  SORUS_CHECK(!__builtin_add_overflow(a, b, &sum), "{}: size overflow in {} + {}", op, a, b);
  return sum;
}

int64_t checked_mul(const char* op, int64_t a, int64_t b) {
  int64_t product = 0;
  SORUS_CHECK(!__builtin_mul_overflow(a, b, &product), "{}: size overflow in {} * {}", op, a, b);
  return product;
}

int64_t checked_numel(const char* op, IntList sizes) {
  SORUS_CHECK(sizes.size() <= kMaxDims, "{}: a tensor has at most {} dimensions, got {}", op, kMaxDims, sizes.size());
  // Zeros are left out of the product, so that the strides of an empty tensor cannot overflow either.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    SORUS_CHECK(size >= 0, "{}: negative dimension {} in shape {}", op, size, sizes);
    SORUS_CHECK(!__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product),
                "{}: the number of elements of shape {} overflows 64 bits", op, sizes);
    empty = empty || size == 0;
  }
  return empty ? 0 : product;
}

Shape contiguous_strides(IntList sizes, MemoryFormat format) {
  const auto rank = static_cast<int64_t>(sizes.size());
  if (format != MemoryFormat::Contiguous) {
    SORUS_CHECK(format != MemoryFormat::Preserve, "preserve_format needs a tensor to take the format from");
    SORUS_CHECK(rank == required_rank(format), "this channels-last format needs {} dimensions, got shape {}",
                required_rank(format), sizes);
  }
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (int64_t position = 0; position < rank; ++position) {
    const int64_t dim = dim_at(position, rank, format);
    strides[dim] = stride;
    SORUS_CHECK(!__builtin_mul_overflow(stride, std::max<int64_t>(sizes[dim], 1), &stride),
                "the number of elements of shape {} overflows 64 bits", sizes);
  }
  return strides;
}

Layout Layout::contiguous(DType dtype, IntList sizes, MemoryFormat format) {
  return {dtype, sizes, contiguous_strides(sizes, format)};
}

Layout Layout::like(const Layout& model, DType dtype) {
  Layout layout{dtype, model.sizes, model.strides};
  if (model.is_dense()) return layout;
  int64_t stride = 1;
  for (const int64_t dim : memory_order(model)) {
    layout.strides[dim] = stride;
    stride *= std::max<int64_t>(model.sizes[dim], 1);
  }
  return layout;
}

int64_t Layout::numel() const {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

int64_t Layout::span() const {
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 0) return 0;
    last += (sizes[dim] - 1) * strides[dim];
  }
  return last + 1;
}

bool Layout::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::Preserve) format = MemoryFormat::Contiguous;
  if (format != MemoryFormat::Contiguous && dim() != required_rank(format)) return false;
  int64_t expected = 1;
  for (int64_t position = 0; position < dim(); ++position) {
    const int64_t d = dim_at(position, dim(), format);
    if (sizes[d] != 1 && strides[d] != expected) return format == MemoryFormat::Contiguous && numel() == 0;
    expected *= sizes[d];
  }
  return true;
}

bool Layout::is_dense() const {
  if (is_contiguous()) return true;
  // Each step finds the one dimension that continues the block so far.
  const int64_t total = numel();
  for (int64_t block = 1; block != total;) {
    size_t dim = 0;
    while (dim < sizes.size() && (sizes[dim] == 1 || strides[dim] != block)) ++dim;
    if (dim == sizes.size()) return false;
    block *= sizes[dim];
  }
  return true;
}

bool Layout::is_expanded() const {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (strides[dim] == 0 && sizes[dim] > 1) return numel() > 0;
  }
  return false;
}

MemoryFormat Layout::suggest_memory_format() const {
  if ((dim() != 4 && dim() != 5) || strides[1] == 0) return MemoryFormat::Contiguous;
  const MemoryFormat format = dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  int64_t least = strides[1];
  for (int64_t position = 0; position < dim(); ++position) {
    const int64_t d = dim_at(position, dim(), format);
    // A batch of single elements fits both formats, and counts as contiguous.
    const bool ambiguous = d == 0 && least == strides[1];
    if (sizes[d] == 0 || strides[d] < least || ambiguous) return MemoryFormat::Contiguous;
    least = strides[d] * sizes[d];
  }
  return format;
}

int64_t wrap_dim(const char* op, int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  SORUS_CHECK_AS(IndexError, dim >= -count && dim < count,
                 "{}: Dimension out of range (expected to be in range of [{}, {}], but got {})", op, -count, count - 1,
                 dim);
  return dim < 0 ? dim + count : dim;
}

Shape wrap_dims(const char* op, IntList dims, int64_t rank) {
  Shape wrapped;
  for (const int64_t given : dims) {
    const int64_t dim = wrap_dim(op, given, rank);
    SORUS_CHECK(std::find(wrapped.begin(), wrapped.end(), dim) == wrapped.end(),
                "{}: dim {} appears more than once in {}", op, dim, dims);
    wrapped.push_back(dim);
  }
  return wrapped;
}

Shape broadcast_sizes(const char* op, IntList a, IntList b) {
  const IntList shorter = a.size() < b.size() ? a : b;
  Shape sizes = a.size() < b.size() ? b : a;
  const size_t lead = sizes.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = sizes[lead + i];
    SORUS_CHECK(size == shorter[i] || size == 1 || shorter[i] == 1,
                "{}: shapes {} and {} cannot be broadcast: at dimension {} the sizes must match, or one must be 1", op,
                a, b, lead + i);
    if (size == 1) size = shorter[i];
  }
  return sizes;
}

bool is_broadcastable_to(IntList sizes, IntList target) {
  if (sizes.size() > target.size()) return false;
  const IntList tail = target.last(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] != 1 && sizes[i] != tail[i]) return false;
  }
  return true;
}

Shape broadcast_strides(const Layout& layout, IntList target) {
  Shape strides(target.size(), 0);
  const size_t lead = target.size() - layout.sizes.size();
  for (size_t i = 0; i < layout.sizes.size(); ++i) {
    if (layout.sizes[i] == target[lead + i]) strides[lead + i] = layout.strides[i];
  }
  return strides;
}

}  // namespace sorus
