/* Fixtures whose buffers stay on the layout's device, for tests of what happens between calls. */
#ifndef TESTS_SUPPORT_ON_DEVICE_H
#define TESTS_SUPPORT_ON_DEVICE_H

#include "support/fixture.h"

/* For calls of the CUDA runtime. */
#define EXPECT_CUDA(call) EXPECT_EQUAL(call, cudaSuccess)

tbe_buffer copy_to_device(const tbe_layout *layout, const void *data, size_t bytes);

/* With the inputs of `host`, fresh outputs and a fault record. Its ids and offsets are int64. */
fixture *move_to_device(const fixture *host, tbe_layout *layout);

/* Overwrites the ids, offsets and sample weights with those of a fixture of the same sizes. */
void replace_batch(const fixture *device, const fixture *host);

/* A host fixture that holds the device's results. */
fixture *fetch_results(const fixture *device, const fixture *host);

tbe_status read_faults(const fixture *f);

#endif
