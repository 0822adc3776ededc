// A recorder whose calls become a file for other runtimes, and stand for the same work at other sizes too.
//
// While one is attached, an op whose calls would depend on a size makes the same calls at every size.
#pragma once

#include <array>

#include "dispatch/dispatch.h"
#include "dispatch/recorder.h"

namespace sorus {

// These have no kernels, and only an exporter sees them.
namespace prim {

enum class Recurrence : int32_t { Lstm, Gru, Tanh, Relu };

struct RecurrentAttributes {
  Recurrence cell;
  int32_t reverse;
};

/// One layer in one direction. Inputs: the sequence [steps, batch, features], h, the LSTM's c, weight_ih, weight_hh and
/// the two optional biases. Outputs: h at every step, the last h, and the LSTM's last c.
extern const Primitive recurrent;

struct VolumeConvolutionAttributes {
  std::array<int64_t, 3> stride, padding, dilation;
  int64_t groups;
  int64_t transposed;
};

/// `convolution` or `convolution_transpose` in three dimensions.
extern const Primitive volume_convolution;

/// The calls between these two form a block. The outputs of the first are its arguments, and the inputs of the second
/// its results. It writes to no older tensor.
extern const Primitive begin_block;
extern const Primitive end_block;
/// Gives the results of the last block but one if its input is not zero, and else those of the last.
extern const Primitive choose_block;
/// Repeats the last block. Its inputs, and the block's results, are whether to go on and then the block's arguments.
extern const Primitive repeat_block;

}  // namespace prim

class Exporter : public Recorder {
 public:
  /// Records a call of one of the primitives above into new tensors.
  virtual Outputs record_whole(const Call& call, ListView<Layout> outputs) = 0;
};

/// The calling thread's, or null.
Exporter* active_exporter();

}  // namespace sorus
