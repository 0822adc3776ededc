#pragma once

#include "backends/cpu/strided_loop.h"
#include "primitives/primitive.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

/// Shares out the lanes along one dimension, for kernels such as scans and sorts that work on a lane at a time. All
/// operands have the same sizes in the other dimensions. A 0-d tensor is one lane of one element.
class Lanes {
 public:
  /// One operand's part of a lane.
  struct Lane {
    char* data;      ///< Null for an absent operand.
    int64_t stride;  ///< In elements.
    int64_t element_bytes;

    char* at(int64_t index) const { return data + index * stride * element_bytes; }
    void set_index(int64_t position, int64_t index) const { *reinterpret_cast<int64_t*>(at(position)) = index; }
    /// `source` has the same dtype.
    void copy(int64_t position, const Lane& source, int64_t index) const;
  };

  /// `cost` is roughly the nanoseconds that an element takes.
  Lanes(const Signature& signature, int64_t dim, double cost);

  /// Of input 0.
  int64_t length() const { return length_; }
  int workers() const { return workers_; }
  /// Calls `body(operands, worker)` for each lane, with the inputs and then the outputs.
  void for_each(const Launch& launch, FunctionRef<void(const Lane* operands, int worker)> body) const;

 private:
  using Operands = SmallVector<Lane, 4>;

  StridedLoop loop_;
  Operands operands_;
  int64_t length_;
  int64_t grain_;
  int workers_;
};

}  // namespace sorus::cpu
