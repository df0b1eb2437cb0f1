#include "common/launch.cuh"

namespace cloudhpc {

__global__ void probe() {}

bool kernels_run_on(int device) try {
    OnDevice guard(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, probe));
    return true;
} catch (const std::runtime_error&) {
    cudaGetLastError();  // clears the error
    return false;
}

}  // namespace cloudhpc
