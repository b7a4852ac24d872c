/* Chooses a layout's back end. */
#ifndef TBE_API_DEVICES_H
#define TBE_API_DEVICES_H

#include "core/layout.h"

/* Sets the layout's back end, device index and fallback reason. */
tbe_status tbe_choose_backend(const tbe_layout_spec *spec, tbe_layout *layout);

#endif
