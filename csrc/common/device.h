#pragma once

#include <cstdint>

namespace cloudhpc {

// Where a CUDA kernel runs: the caller's device and its cudaStream_t.
struct Stream {
    int device;
    uintptr_t handle;
};

// False when the build has no code for this GPU, or the driver is too old for it.
bool kernels_run_on(int device);

}  // namespace cloudhpc
