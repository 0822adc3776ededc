// Images are (batch, channels, ...), with three dimensions or more.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace sorus::graph {

/// The same sizes without gaps, with the channels innermost.
Layout channels_last(const Layout& images);

/// Whether these are images with several channels and several pixels, so that the two orders differ.
bool order_matters(const Layout& layout);

/// `twin` is a channels-last copy of a buffer that held contiguous images. Finds in it the elements that `view` had in
/// that buffer, if strides can describe them.
std::optional<Operand> find_in_twin(const Operand& view, const Operand& twin);

}  // namespace sorus::graph
