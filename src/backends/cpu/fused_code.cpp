// Lowers a fused program in three stages: operations on registers that are written once, pairs of operations joined
// into one loop, and tiles for the registers that do not lie in an operand.
#include "backends/cpu/fused_code.h"

#include <algorithm>
#include <optional>

#include "core/element.h"

namespace sorus::cpu {
namespace {

using Program = prim::FusedProgram;
using Kind = FusedCode::Kind;
using RegisterId = int32_t;
constexpr RegisterId kNone = -1;

/// The sides of a block along which a value varies.
struct Form {
  bool columns = false;
  bool rows = false;

  bool operator==(const Form&) const = default;
};

Form form_of(BlockStrides strides) { return {strides.column != 0, strides.row != 0}; }

struct Register {
  DType dtype;
  FusedCode::Place place;
  int32_t writer = -1;  ///< Indices of operations.
  int32_t last_reader = -1;
  int32_t readers = 0;
  /// The next register in the list of those that were copied from one value.
  RegisterId next_copy = kNone;

  Form form() const { return form_of(place.strides); }
  bool is_tile() const { return place.address == FusedCode::kScratch; }
};

struct Operation {
  Kind kind;
  RegisterId target;  ///< None for a fold whose totals outlast the block.
  SmallVector<RegisterId, prim::kMaxArity> sources;
  PointwiseLoop loop = {};
  /// Set for a float32 loop of one formula.
  std::optional<prim::Formula> formula = {};
  int32_t reduction = 0;
  bool is_removed = false;

  void remove() {
    is_removed = true;
    formula.reset();
  }
};

class Lowering {
 public:
  Lowering(const Program& program, const Signature& signature, const FusedTiling& tiling)
      : program_(program), signature_(signature), tiling_(tiling) {}

  FusedCode run(ListView<FusedCode::Hazard> avoided) && {
    std::vector<std::pair<RegisterId, size_t>> late;
    for (const Program::Step& step : program_.steps) {
      const auto value = static_cast<Program::Value>(values_.size());
      values_.push_back(compute(step));
      for (size_t result = 0; result < program_.results.size(); ++result) {
        if (program_.results[result] != value) continue;
        const size_t output = signature_.inputs.size() + result;
        if (values_[value] == kNone) {
          code_.reductions.back().outputs.push_back(output);
        } else if (std::ranges::count(avoided, output, &FusedCode::Hazard::output) == 0) {
          store(values_[value], step.dtype, output);
        } else {
          late.emplace_back(apart_from_inputs(values_[value]), output);
        }
      }
    }
    for (const auto& [source, output] : late) copy(source, add_operand(output));
    count_readers();
    join_squares();
    join_pairs();
    count_readers();
    find_hazards();
    assign_tiles();
    return std::move(code_);
  }

 private:
  const Layout& layout_of(size_t operand) const {
    const size_t inputs = signature_.inputs.size();
    return operand < inputs ? signature_.inputs[operand] : signature_.outputs[operand - inputs];
  }
  Form whole() const { return {tiling_.columns() > 1, tiling_.rows() > 1}; }
  bool packs_rows() const { return whole().rows && tiling_.columns() < kShortestRow; }

  BlockStrides packed(Form form) const {
    return {form.columns ? 1 : 0, !form.rows ? 0 : form.columns ? tiling_.columns() : 1};
  }
  bool is_packed(BlockStrides strides) const {
    const BlockStrides wanted = packed(form_of(strides));
    return strides.column == wanted.column && strides.row == wanted.row;
  }
  /// Whether loops can read and write where the elements lie.
  bool suits_loops(BlockStrides strides) const { return is_packed(strides) || (strides.column == 1 && !packs_rows()); }

  RegisterId add_register(DType dtype, FusedCode::Place place) {
    registers_.push_back({dtype, place});
    return static_cast<RegisterId>(registers_.size() - 1);
  }
  RegisterId add_tile(DType dtype, Form form) { return add_register(dtype, {.strides = packed(form)}); }
  RegisterId add_operand(size_t operand) {
    return add_register(layout_of(operand).dtype, {static_cast<int32_t>(operand), 0, tiling_.strides(operand)});
  }

  RegisterId emit(Operation operation) {
    if (operation.target != kNone) registers_[operation.target].writer = static_cast<int32_t>(operations_.size());
    operations_.push_back(std::move(operation));
    return operations_.back().target;
  }
  RegisterId copy(RegisterId source, RegisterId target) { return emit({Kind::Copy, target, {source}}); }

  RegisterId apart_from_inputs(RegisterId id) {
    if (registers_[id].place.address >= signature_.inputs.size()) return id;
    return copy(id, add_tile(registers_[id].dtype, registers_[id].form()));
  }

  /// The elements of `source` in this dtype and form, where a loop can read them. Each such copy is made once.
  RegisterId bring(RegisterId source, DType dtype, Form form) {
    RegisterId last = source;
    for (RegisterId id = source; id != kNone; id = registers_[last = id].next_copy) {
      const Register& known = registers_[id];
      if (known.dtype == dtype && known.form() == form && suits_loops(known.place.strides)) return id;
    }
    const RegisterId target = copy(source, add_tile(dtype, form));
    return registers_[last].next_copy = target;
  }

  /// A register that holds the elements of `source` after their conversion to `dtype`, and has no other copies.
  RegisterId convert(RegisterId source, DType dtype) {
    if (registers_[source].dtype == dtype) return source;
    return copy(source, add_tile(dtype, registers_[source].form()));
  }

  /// A value's register holds it exactly. It has the value's dtype, except that a bool may be a wider zero or one.
  RegisterId compute(const Program::Step& step) {
    switch (step.kind) {
      case Program::Kind::Load: return add_operand(step.index);
      case Program::Kind::Cast: return convert(values_[step.operands[0]], step.dtype);
      case Program::Kind::Apply: return apply(step);
      case Program::Kind::ReduceRow:
      case Program::Kind::Reduce: return reduce(step);
      case Program::Kind::Scalar: break;
    }
    const auto offset = static_cast<int32_t>(code_.scalars.size() * FusedCode::kScalarBytes);
    code_.scalars.push_back({step.index, step.dtype});
    return add_register(step.dtype, {FusedCode::kScalars, offset});
  }

  RegisterId apply(const Program::Step& step) {
    const auto [loop, dtype] = choose_loop(step.pointwise);
    Form form;
    for (const Program::Value value : step.used()) {
      const Form own = registers_[values_[value]].form();
      form = {form.columns || own.columns, form.rows || own.rows};
    }
    Operation operation = {.kind = Kind::Loop, .target = kNone, .sources = {}, .loop = loop};
    for (const Program::Value value : step.used()) {
      const Form own = registers_[values_[value]].form();
      operation.sources.push_back(bring(values_[value], dtype, packs_rows() && own != Form{} ? form : own));
    }
    if (dtype == DType::Float32) operation.formula = step.pointwise.formula;
    operation.target = add_tile(dtype, form);
    const RegisterId result = emit(std::move(operation));
    const bool is_condition = gives_bools(prim::info(step.pointwise.formula).rule) ||
                              (step.pointwise.common == DType::Bool && dtype == DType::Float32);
    return is_condition && step.dtype == DType::Bool ? result : convert(result, step.dtype);
  }

  RegisterId reduce(const Program::Step& step) {
    const RegisterId value = values_[step.operands[0]];
    const RegisterId terms = bring(value, DType::Float32, {whole().columns, registers_[value].form().rows});
    const RegisterId totals =
        step.kind == Program::Kind::ReduceRow ? add_tile(DType::Float32, {.rows = whole().rows}) : kNone;
    emit({.kind = Kind::Fold,
          .target = totals,
          .sources = {terms},
          .reduction = static_cast<int32_t>(code_.reductions.size())});
    code_.reductions.push_back({step});
    return totals == kNone ? kNone : convert(totals, step.dtype);
  }

  /// Where it can, the operation that computes a value writes it straight to the output.
  void store(RegisterId source, DType dtype, size_t output) {
    const RegisterId target = add_operand(output);
    Register& known = registers_[source];
    const FusedCode::Place& place = registers_[target].place;
    if (known.is_tile() && known.dtype == dtype && known.form() == form_of(place.strides) &&
        suits_loops(place.strides)) {
      known.place = place;
    } else {
      copy(source, target);
    }
  }

  void count_readers() {
    for (Register& known : registers_) known.readers = 0, known.last_reader = -1;
    for (int32_t position = 0; position < std::ssize(operations_); ++position) {
      if (operations_[position].is_removed) continue;
      for (const RegisterId source : operations_[position].sources) {
        registers_[source].last_reader = position;
        ++registers_[source].readers;
      }
    }
  }

  /// The operation that computes a register for one reader alone, if that is a float32 formula.
  Operation* sole_source(RegisterId id) {
    const Register& known = registers_[id];
    return known.is_tile() && known.readers == 1 && operations_[known.writer].formula ? &operations_[known.writer]
                                                                                      : nullptr;
  }

  /// A fold can square its terms as it reads them.
  void join_squares() {
    for (Operation& fold : operations_) {
      if (fold.kind != Kind::Fold || code_.reductions[fold.reduction].step.fold != prim::Fold::Sum) continue;
      Operation* inner = sole_source(fold.sources[0]);
      if (inner == nullptr || inner->sources.front() != inner->sources.back()) continue;
      if (inner->formula != prim::Formula::square && inner->formula != prim::Formula::mul) continue;
      code_.reductions[fold.reduction].step.fold = prim::Fold::SquareSum;
      fold.sources[0] = inner->sources[0];
      inner->remove();
    }
  }

  /// Arithmetic on tiles is limited by their loads and stores, so two formulas in one loop take little more than one.
  void join_pairs() {
    for (Operation& outer : operations_) {
      for (size_t side = 0; side < 2 && outer.formula && outer.sources.size() == 2; ++side) {
        Operation* inner = sole_source(outer.sources[side]);
        if (inner == nullptr || registers_[inner->target].form() != registers_[outer.target].form()) continue;
        const prim::Formula first = inner->formula == prim::Formula::square ? prim::Formula::mul : *inner->formula;
        const PointwiseLoop loop = float32_pair_loop(first, *outer.formula, side == 1);
        if (!loop) continue;
        outer.sources = {inner->sources.front(), inner->sources.back(), outer.sources[1 - side]};
        outer.loop = loop;
        outer.formula.reset();
        inner->remove();
      }
    }
  }

  void find_hazards() {
    const auto inputs = static_cast<int32_t>(signature_.inputs.size());
    for (const Register& written : registers_) {
      if (written.writer < 0 || written.is_tile()) continue;
      for (const Register& read : registers_) {
        if (read.place.address >= inputs || read.last_reader <= written.writer) continue;
        if (element_size(read.dtype) != element_size(written.dtype) || read.form() != written.form()) continue;
        code_.hazards.push_back(
            {static_cast<uint8_t>(read.place.address), static_cast<uint8_t>(written.place.address)});
      }
    }
  }

  int64_t tile_bytes(const Register& tile) const {
    const Form form = tile.form();
    const int64_t bytes =
        (form.columns ? tiling_.columns() : 1) * (form.rows ? tiling_.rows() : 1) * element_size(tile.dtype);
    return round_up(bytes, 64);
  }

  void assign_tiles() {
    std::vector<RegisterId> idle;
    for (int32_t position = 0; position < std::ssize(operations_); ++position) {
      const Operation& operation = operations_[position];
      if (operation.is_removed) continue;
      const auto release = [&](bool can_share) {
        for (const RegisterId id : operation.sources) {
          Register& source = registers_[id];
          if (!source.is_tile() || source.last_reader != position) continue;
          if (can_share && source.form() != registers_[operation.target].form()) continue;
          source.last_reader = -1;
          idle.push_back(id);
        }
      };
      if (operation.kind == Kind::Loop) release(true);
      if (operation.target != kNone && registers_[operation.target].is_tile())
        take_tile(registers_[operation.target], idle);
      release(false);
      code_.instructions.push_back(encode(operation));
    }
  }

  /// The tile that was used last is the likeliest to be in the cache.
  void take_tile(Register& target, std::vector<RegisterId>& idle) {
    for (size_t index = idle.size(); index-- > 0;) {
      if (tile_bytes(registers_[idle[index]]) != tile_bytes(target)) continue;
      target.place.offset = registers_[idle[index]].place.offset;
      idle.erase(idle.begin() + static_cast<int64_t>(index));
      return;
    }
    target.place.offset = static_cast<int32_t>(code_.scratch_bytes);
    code_.scratch_bytes += tile_bytes(target);
  }

  FusedCode::Instruction encode(const Operation& operation) {
    FusedCode::Instruction instruction = {.kind = operation.kind,
                                          .arity = static_cast<uint8_t>(operation.sources.size()),
                                          .loop = operation.loop,
                                          .index = operation.reduction};
    for (size_t i = 0; i < operation.sources.size(); ++i)
      instruction.sources[i] = registers_[operation.sources[i]].place;
    if (operation.target == kNone) return instruction;
    const Register& target = registers_[operation.target];
    instruction.target = target.place;
    if (operation.kind == Kind::Copy) {
      instruction.index = static_cast<int32_t>(code_.copies.size());
      code_.copies.emplace_back(registers_[operation.sources[0]].dtype, target.dtype);
    }
    const auto is_run = [&](RegisterId id) {
      const Register& known = registers_[id];
      return known.form() == Form{} || (known.form() == target.form() && is_packed(known.place.strides));
    };
    instruction.is_flat = is_run(operation.target) && std::ranges::all_of(operation.sources, is_run);
    return instruction;
  }

  const Program& program_;
  const Signature& signature_;
  const FusedTiling& tiling_;
  std::vector<Register> registers_;
  std::vector<RegisterId> values_;
  std::vector<Operation> operations_;
  FusedCode code_;
};

}  // namespace

FusedCode lower(const prim::FusedProgram& program, const Signature& signature, const FusedTiling& tiling,
                ListView<FusedCode::Hazard> avoided) {
  return Lowering(program, signature, tiling).run(avoided);
}

}  // namespace sorus::cpu
