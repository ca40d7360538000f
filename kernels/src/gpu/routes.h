/* What a back end may ask about routes. */
#pragma once

#include <stdbool.h>

#include "ltgemm.h"

/* Whether LTGEMM_DISABLE names the route. */
bool lg_route_is_disabled(ltgemm_route route);
