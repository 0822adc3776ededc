#include "dispatch/exporter.h"

namespace sorus {

const Primitive prim::recurrent = {"recurrent", 0, nullptr};
const Primitive prim::volume_convolution = {"convolution", 0, nullptr};
const Primitive prim::begin_block = {"begin_block", 0, nullptr};
const Primitive prim::end_block = {"end_block", 0, nullptr};
const Primitive prim::choose_block = {"cond", 0, nullptr};
const Primitive prim::repeat_block = {"while_loop", 0, nullptr};

Exporter* active_exporter() { return dynamic_cast<Exporter*>(active_recorder()); }

}  // namespace sorus
