// A block for each row. No atomics, so results repeat exactly; no allocation, so a graph can capture it.
#include <cmath>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "common/launch.cuh"
#include "dino_loss/kernel.h"

namespace cloudhpc {
namespace dino {

constexpr int kThreads = 512;
constexpr int kMeanRows = 8;  // warps that share each column of the teacher's mean

__device__ inline float load(float value) { return value; }
__device__ inline float load(Float16 value) { return __half2float(__ushort_as_half(value.bits)); }
__device__ inline float load(BFloat16 value) { return __bfloat162float(__ushort_as_bfloat16(value.bits)); }
__device__ inline void store(float value, float& out) { out = value; }
__device__ inline void store(float value, Float16& out) { out.bits = __half_as_ushort(__float2half(value)); }
__device__ inline void store(float value, BFloat16& out) { out.bits = __bfloat16_as_ushort(__float2bfloat16(value)); }

// Every thread gets the result.
template <class Combine> __device__ float across_block(float value, const Combine& combine) {
    __shared__ float partial[kThreads / kWarp];
    for (int step = kWarp / 2; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value = combine(value, partial[warp]);
    return value;
}

__device__ inline float block_sum(float value) {
    return across_block(value, [](float a, float b) { return a + b; });
}

template <class Logit> __device__ float row_peak(int64_t width, const Logit& logit) {
    float peak = -INFINITY;
    for (int64_t k = threadIdx.x; k < width; k += kThreads) peak = fmaxf(peak, logit(k));
    return across_block(peak, [](float a, float b) { return fmaxf(a, b); });
}

template <class T> __global__ void student_kernel(DinoLoss<T> job) {
    const T* logits = job.student + blockIdx.x * job.width;
    const float peak = row_peak(job.width, [=](int64_t k) { return load(logits[k]); });
    float total = 0;
    for (int64_t k = threadIdx.x; k < job.width; k += kThreads)
        total += expf((load(logits[k]) - peak) * job.student_sharpness);
    total = block_sum(total);
    if (threadIdx.x == 0) job.softmax[blockIdx.x] = {peak, total};
}

template <class T> __global__ void teacher_kernel(DinoLoss<T> job) {
    const int64_t row = blockIdx.x, image = row % job.batch;
    const auto logit = [=](int64_t k) { return load(job.teacher[row * job.width + k]) - job.center[k]; };
    const float peak = row_peak(job.width, logit);
    float total = 0, shortfall = 0, logs = 0;
    for (int64_t k = threadIdx.x; k < job.width; k += kThreads) {
        const float weight = expf((logit(k) - peak) * job.teacher_sharpness);
        total += weight;
        for (int64_t other = image; other < job.student_rows(); other += job.batch)
            if (other != row) shortfall += weight * (job.softmax[other].peak - load(job.student[other * job.width + k]));
    }
    total = block_sum(total);
    shortfall = block_sum(shortfall);
    if (threadIdx.x) return;
    for (int64_t other = image; other < job.student_rows(); other += job.batch)
        if (other != row) logs += logf(job.softmax[other].total);
    job.softmax[job.student_rows() + row] = {peak, total};
    job.losses[row] = (logs + shortfall / total * job.student_sharpness) / job.pairs();
}

// A block for each 32 columns.
template <class T> __global__ void mean_kernel(DinoLoss<T> job) {
    __shared__ float sums[kMeanRows][kWarp];
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int64_t k = int64_t(blockIdx.x) * kWarp + lane;
    float sum = 0;
    for (int64_t row = warp; row < job.teacher_rows() && k < job.width; row += kMeanRows)
        sum += load(job.teacher[row * job.width + k]);
    sums[warp][lane] = sum;
    __syncthreads();
    if (warp || k >= job.width) return;
    for (int other = 1; other < kMeanRows; ++other) sum += sums[other][lane];
    job.teacher_mean[k] = sum / job.teacher_rows();
}

template <class T> __global__ void gradient_kernel(DinoGradient<T> job) {
    const int64_t row = blockIdx.x, image = row % job.batch;
    const Softmax own = job.softmax[row];
    const float scale = *job.upstream * job.student_sharpness / job.pairs();
    const float share = (job.teacher_views - (row < job.teacher_rows())) / own.total;
    for (int64_t k = threadIdx.x; k < job.width; k += kThreads) {
        float excess = share * expf((load(job.student[row * job.width + k]) - own.peak) * job.student_sharpness);
        for (int64_t other = image; other < job.teacher_rows(); other += job.batch) {
            if (other == row) continue;
            const Softmax theirs = job.softmax[job.student_rows() + other];
            const float logit = load(job.teacher[other * job.width + k]) - job.center[k];
            excess -= expf((logit - theirs.peak) * job.teacher_sharpness) / theirs.total;
        }
        store(scale * excess, job.gradient[row * job.width + k]);
    }
}

}  // namespace dino

template <class T> void run_cuda(const DinoLoss<T>& job, Stream stream) {
    launch(dino::student_kernel<T>, job.student_rows(), dino::kThreads, stream, job);
    launch(dino::teacher_kernel<T>, job.teacher_rows(), dino::kThreads, stream, job);
    launch(dino::mean_kernel<T>, (job.width + kWarp - 1) / kWarp, dino::kMeanRows * kWarp, stream, job);
}

template <class T> void run_cuda(const DinoGradient<T>& job, Stream stream) {
    launch(dino::gradient_kernel<T>, job.student_rows(), dino::kThreads, stream, job);
}

template void run_cuda(const DinoLoss<float>&, Stream);
template void run_cuda(const DinoLoss<Float16>&, Stream);
template void run_cuda(const DinoLoss<BFloat16>&, Stream);
template void run_cuda(const DinoGradient<float>&, Stream);
template void run_cuda(const DinoGradient<Float16>&, Stream);
template void run_cuda(const DinoGradient<BFloat16>&, Stream);

}  // namespace cloudhpc
