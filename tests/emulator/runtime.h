/* What the parts of the stand-in for the CUDA runtime share. */
#ifndef TESTS_EMULATOR_RUNTIME_H
#define TESTS_EMULATOR_RUNTIME_H

#include <functional>

#include "emulator/controls.h"

namespace emulator {

/* Every runtime function is this around its body: the one lock, the failure that a test asked for,
 * and the thread's last error. */
cudaError_t runtime_call(const std::function<cudaError_t()> &body);

/* The rest need that lock. */
int current_device();
bool shares_host_memory();

/* Work runs only once somebody waits for its stream, so a missing wait shows as stale data. */
cudaError_t queue(cudaStream_t stream, std::function<void()> work);
bool is_capturing(cudaStream_t stream);
void finish_all_streams();

/* For calls that wait or allocate. During a capture it fails, and so does the capture. */
cudaError_t refuse_during_capture();

/* Device memory faults when touched, except while its own GPU works. */
void open_device_memory(int device, bool is_open);

/* A host process can read its own heap and stack, where a GPU would fault. */
void check_no_host_pointers(const void *parameters, size_t bytes);

} // namespace emulator

#endif
