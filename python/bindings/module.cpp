#include <vector>

#include "casters.h"
