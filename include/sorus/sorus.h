// All of Sorus.
#pragma once

#include "sorus/autocast.h"
#include "sorus/autograd.h"
#include "sorus/compile.h"
#include "sorus/data.h"
#include "sorus/generator.h"
#include "sorus/io.h"
#include "sorus/library.h"
#include "sorus/memory.h"
#include "sorus/nn.h"
#include "sorus/onnx.h"
#include "sorus/onnx/export.h"
#include "sorus/ops.h"
#include "sorus/optim.h"
#include "sorus/runtime.h"
#include "sorus/stream.h"
#include "sorus/tensor.h"
