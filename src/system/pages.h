/* Host memory for tables, on huge pages where the system has them. With 4 KiB pages, nearly every
 * lookup of a random row would miss the TLB. */
#ifndef TBE_SYSTEM_PAGES_H
#define TBE_SYSTEM_PAGES_H

#include "core/backend.h"

/* Sets `data` to `bytes` of zeros. */
tbe_status tbe_allocate_pages(tbe_memory *memory);
void tbe_release_pages(const tbe_memory *memory);

#endif
