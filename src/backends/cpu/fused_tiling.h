#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cpu/block_copy.h"
#include "primitives/fused.h"

namespace sorus::cpu {

/// Cuts the shape of a fused kernel into blocks of rows and columns, whose values fit in the first-level cache, and
/// walks them. The blocks that add to the same totals of a reduction come one after another, and form a band.
/// Operands are numbered inputs first, then outputs.
class FusedTiling {
 public:
  FusedTiling(const prim::FusedProgram& program, const Signature& signature);

  /// The size of a block that is not at an edge.
  int64_t rows() const { return rows_.tile; }
  int64_t columns() const { return columns_.tile; }
  bool are_rows_reduced() const { return rows_.is_reduced; }
  bool are_columns_reduced() const { return columns_.is_reduced; }
  /// Zero along a side on which all blocks have one element.
  BlockStrides strides(size_t operand) const { return strides_[operand]; }

  int64_t bands() const { return bands_; }
  int64_t blocks_per_band() const { return blocks_per_band_; }

  /// Asks for one of `parts` shares of the next block, if the operands are too large for the caches. Memory would
  /// otherwise stand idle during the steps that work on tiles alone.
  void prefetch(char* const* addresses, int64_t part, int64_t parts) const {
    for (const auto [operand, bytes] : streams_) {
      const char* next = addresses[operand] + bytes;
      const int64_t share = round_up(bytes / parts, 64), end = std::min(bytes, share * (part + 1));
      for (int64_t line = share * part; line < end; line += 64) __builtin_prefetch(next + line, 0, 2);
    }
  }

  class Cursor {
   public:
    /// `addresses` has each operand's first element, and from now on that of the current block.
    Cursor(const FusedTiling& tiling, int64_t block, char** addresses);

    int64_t rows() const { return extent(tiling_.rows_); }
    int64_t columns() const { return extent(tiling_.columns_); }
    /// There must be a next block.
    void advance();

   private:
    template <class Side>
    int64_t extent(const Side& side) const {
      return std::min(side.tile, side.size - index_[side.level] * side.tile);
    }
    void move(size_t level, int64_t steps);

    const FusedTiling& tiling_;
    char** addresses_;
    int64_t index_[kMaxDims + 2];
  };

 private:
  /// The rows or the columns.
  struct Side {
    int64_t size = 1;
    int64_t tile = 1;
    size_t level = 0;
    bool is_reduced = false;
  };

  /// An operand whose blocks lie one after another.
  struct Stream {
    size_t operand;
    int64_t block_bytes;
  };

  void find_streams(ListView<const Layout*> operands);

  Side rows_, columns_;
  std::vector<Stream> streams_;
  std::vector<BlockStrides> strides_;
  /// The grid of blocks, innermost level first, and for each level every operand's step in bytes.
  Shape counts_;
  std::vector<int64_t> steps_;
  int64_t bands_ = 1;
  int64_t blocks_per_band_ = 1;
};

}  // namespace sorus::cpu
