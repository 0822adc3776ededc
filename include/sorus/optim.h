#pragma once

#include "sorus/optim/lr_scheduler.h"
#include "sorus/optim/optimizer.h"
