// Every kernel starts through launch(), so that the tests' CPU shim sees the real launch geometry.
#pragma once

#include <stdexcept>
#include <string>

#include "common/device.h"

namespace cloudhpc {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

template <class T> __device__ T warp_sum(T value) {
    for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
    return value;
}

#ifdef __CUDACC__
inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

class OnDevice {
  public:
    explicit OnDevice(int device) : device_(device) {
        check(cudaGetDevice(&previous_));
        if (previous_ != device_) check(cudaSetDevice(device_));
    }
    ~OnDevice() {
        if (previous_ != device_) cudaSetDevice(previous_);
    }

  private:
    int device_, previous_;
};

template <class Arguments>
void launch(void (*kernel)(Arguments), int64_t blocks, int threads, Stream stream, const Arguments& arguments) {
    if (blocks > INT32_MAX) throw std::invalid_argument("the input is too large for one CUDA launch");
    OnDevice guard(stream.device);
    kernel<<<unsigned(blocks), threads, 0, reinterpret_cast<cudaStream_t>(stream.handle)>>>(arguments);
    check(cudaGetLastError());
}
#endif

}  // namespace cloudhpc
