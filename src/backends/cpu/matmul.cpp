#include "primitives/matmul.h"

#include "backends/cpu/gemm.h"
#include "backends/cpu/registry.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

void insert_unit_dim(Layout& layout, size_t dims_after) {
  layout.sizes.insert(layout.sizes.end() - dims_after, 1);
  layout.strides.insert(layout.strides.end() - dims_after, 0);
}

/// Whether the innermost batch dimension continues the rows.
bool continues_rows(const MatrixStack& stack, int64_t rows) {
  return rows == 1 || stack.sizes.back() == 1 || stack.strides.back() == rows * stack.matrix.row_stride;
}

/// Batches that share `b` become one taller matrix.
void fold_batches(GemmProblem& problem) {
  while (!problem.a.sizes.empty()) {
    const int64_t count = problem.a.sizes.back();
    const bool shares_b = count == 1 || problem.b.strides.back() == 0;
    if (!shares_b || !continues_rows(problem.a, problem.rows) || !continues_rows(problem.addend, problem.rows)) return;
    for (MatrixStack* stack : {&problem.a, &problem.addend}) {
      if (problem.rows == 1) stack->matrix.row_stride = stack->strides.back();
    }
    for (MatrixStack* stack : {&problem.a, &problem.b, &problem.addend}) stack->drop_last_dim();
    problem.rows *= count;
    problem.batches /= count;
  }
}

GemmProblem describe(const Signature& signature, Layout b, const Layout& given_addend, bool scaled) {
  Layout a = signature.inputs[0];
  Layout addend = {.dtype = a.dtype, .sizes = signature.outputs[0].sizes};
  const bool has_addend = given_addend.present;
  addend.strides = has_addend ? broadcast_strides(given_addend, addend.sizes) : Shape(addend.sizes.size(), 0);
  if (b.dim() == 1) {
    insert_unit_dim(b, 0);
    insert_unit_dim(addend, 0);
  }
  if (a.dim() == 1) {
    insert_unit_dim(a, 1);
    insert_unit_dim(addend, 1);
  }
  const IntList batch = IntList(addend.sizes).drop_last(2);
  GemmProblem problem = {.batches = checked_numel("matmul", batch),
                         .rows = a.sizes[a.dim() - 2],
                         .columns = b.sizes.back(),
                         .depth = a.sizes.back(),
                         .a = MatrixStack::of(a, batch),
                         .b = MatrixStack::of(b, batch),
                         .addend = MatrixStack::of(addend, batch),
                         .c = {a.dtype, b.sizes.back(), 1},
                         .has_addend = has_addend,
                         .scaled = scaled};
  fold_batches(problem);
  return problem;
}

/// Sums wrap around, so unsigned 64-bit arithmetic is right for every integer dtype.
class IntegerProduct final : public Kernel {
 public:
  explicit IntegerProduct(const GemmProblem& problem)
      : Kernel({.flops = 2.0 * problem.batches * problem.rows * problem.columns * problem.depth}),
        problem_(problem),
        widen_(converter(problem.c.dtype, DType::Int64)),
        narrow_(converter(DType::Int64, problem.c.dtype)) {}

  void launch(const Launch& launch) const override {
    const GemmProblem& p = problem_;
    const int64_t down = ceil_div(p.rows, kSide);
    const int64_t across = ceil_div(p.columns, kSide);
    parallel_for(p.batches * down * across, ceil_div(64, p.depth + 1), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        compute(launch, i / (down * across), i / across % down * kSide, i % across * kSide);
      }
    });
  }

 private:
  static constexpr int64_t kSide = 32;
  using Tile = uint64_t[kSide][kSide];

  void read(const char* matrix, const MatrixLayout& layout, int64_t rows, int64_t columns, Tile& tile) const {
    for (int64_t i = 0; i < rows; ++i) widen_(matrix + layout.offset(i, 0), layout.column_stride, tile[i], 1, columns);
  }

  void compute(const Launch& launch, int64_t batch, int64_t row, int64_t column) const {
    const GemmProblem& p = problem_;
    const int64_t rows = std::min(kSide, p.rows - row);
    const int64_t columns = std::min(kSide, p.columns - column);
    Tile sums = {};
    Tile left;
    Tile right;
    for (int64_t start = 0; start < p.depth; start += kSide) {
      const int64_t depth = std::min(kSide, p.depth - start);
      read(launch.input(0) + p.a.offset(batch) + p.a.matrix.offset(row, start), p.a.matrix, rows, depth, left);
      read(launch.input(1) + p.b.offset(batch) + p.b.matrix.offset(start, column), p.b.matrix.transposed(), columns,
           depth, right);
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          uint64_t sum = sums[i][j];
#pragma GCC unroll 8
          for (int64_t k = 0; k < depth; ++k) sum += left[i][k] * right[j][k];
          sums[i][j] = sum;
        }
      }
    }
    const auto alpha = static_cast<uint64_t>(p.scaled ? launch.scalars[0].to_int() : 1);
    const auto beta = static_cast<uint64_t>(p.scaled ? launch.scalars[1].to_int() : 1);
    if (p.has_addend) {
      read(launch.input(2) + p.addend.offset(batch) + p.addend.matrix.offset(row, column), p.addend.matrix, rows,
           columns, right);
    }
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) sums[i][j] = alpha * sums[i][j] + (p.has_addend ? beta * right[i][j] : 0);
      narrow_(sums[i], 1, launch.output(0) + p.c.offset(batch * p.rows + row + i, column), 1, columns);
    }
  }

  GemmProblem problem_;
  Converter widen_;
  Converter narrow_;
};

GemmProblem describe_plain(const Signature& signature, const Layout& addend) {
  const auto [scaled, saves_memory] = signature.attributes.as<prim::MatmulAttributes>();
  GemmProblem problem = describe(signature, signature.inputs[1], addend, scaled);
  problem.may_share = !saves_memory;
  return problem;
}

KernelPtr prepare_matmul(const Signature& signature) {
  const GemmProblem problem = describe_plain(signature, signature.inputs[2]);
  if (is_floating_point(problem.c.dtype)) return prepare_gemm(problem, EpilogueLoop(signature));
  return std::make_unique<IntegerProduct>(problem);
}

KernelPtr prepare_accumulate(const Signature& signature) {
  GemmProblem problem = describe_plain(signature, signature.outputs[0]);
  problem.accumulates = true;
  return prepare_gemm(problem, {});
}

KernelPtr prepare_packed(const Signature& signature) {
  const auto [columns, scaled] = signature.attributes.as<prim::PackedMatmulAttributes>();
  const Layout b = Layout::contiguous(DType::Float32, {signature.inputs[1].sizes[0], columns});
  GemmProblem problem = describe(signature, b, signature.inputs[2], scaled != 0);
  problem.is_b_packed = true;
  return prepare_gemm(problem, EpilogueLoop(signature));
}

KernelPtr prepare_quantized(const Signature& signature) {
  const auto [bits, columns, transposed] = signature.attributes.as<prim::QuantizedAttributes>();
  const int64_t rows = signature.inputs[1].sizes[0];
  const Layout b = Layout::contiguous(DType::Float32, transposed != 0 ? Shape{columns, rows} : Shape{rows, columns});
  GemmProblem problem = describe(signature, b, signature.inputs[2], false);
  const MatrixLayout codes = MatrixLayout::of_codes(signature.inputs[1], bits);
  problem.b.matrix = transposed != 0 ? codes.transposed() : codes;
  return prepare_gemm(problem, EpilogueLoop(signature));
}

KernelPtr prepare_pack(const Signature& signature) {
  const Layout& matrix = signature.inputs[0];
  const PackedMatrix packed(matrix.sizes[0], matrix.sizes[1], prepacked_block_depth(matrix.sizes[0]));
  const MatrixAccess<float> access(MatrixStack::of(matrix, {}).matrix);
  return make_kernel({}, [=](const Launch& launch) { packed.fill(access, launch.input(0), launch.output<float>(0)); });
}

const Registration kMatmul(prim::matmul, prepare_matmul);
const Registration kAccumulate(prim::matmul_accumulate, prepare_accumulate);
const Registration kPackedMatmul(prim::packed_matmul, prepare_packed);
const Registration kQuantizedMatmul(prim::quantized_matmul, prepare_quantized);
const Registration kPackMatrix(prim::pack_matrix, prepare_pack);

}  // namespace
}  // namespace sorus::cpu
