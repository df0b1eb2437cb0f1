// One launch scores every (image, angle). A second picks each image's best and writes its gradient.
// Neither uses atomics, so results repeat exactly.
#include "common/launch.cuh"
#include "restoration_loss/kernel.h"

namespace cloudhpc {
namespace {

constexpr int kThreads = 256;

__device__ inline float pixel_or_zero(const float* plane, int side, int y, int x) {
    return y >= 0 && y < side && x >= 0 && x < side ? plane[y * side + x] : 0.0f;
}

// Pixel (y, x) of one rotated and shrunk plane.
__device__ inline float rotated(const RestorationLoss& job, int64_t plane, const Rotation& rotation, int y, int x) {
    const int side = job.image_size();
    const float* pixels = job.images + plane * side * side;
    float sum = 0;
    for (int i = y * job.factor; i < (y + 1) * job.factor; ++i) {
        for (int j = x * job.factor; j < (x + 1) * job.factor; ++j) {
            const float u = rotation.source_x(i, j), v = rotation.source_y(i, j);
            const int left = int(floorf(u)), up = int(floorf(v));
            const float right = u - left, down = v - up;
            const float a = pixel_or_zero(pixels, side, up, left), b = pixel_or_zero(pixels, side, up, left + 1);
            const float c = pixel_or_zero(pixels, side, up + 1, left), d = pixel_or_zero(pixels, side, up + 1, left + 1);
            const float top = a + right * (b - a), bottom = c + right * (d - c);
            sum += top + down * (bottom - top);
        }
    }
    return sum / (job.factor * job.factor);
}

// A block per (image, base angle).
__global__ void compare_kernel(RestorationLoss job) {
    const int bases = job.base_angles(), base = blockIdx.x % bases, area = job.size * job.size;
    const int64_t image = blockIdx.x / bases;
    const Rotation rotation(job, base);
    float sums[4] = {};
    for (int64_t plane = image * job.channels; plane < (image + 1) * job.channels; ++plane) {
        for (int pixel = threadIdx.x; pixel < area; pixel += kThreads) {
            const int y = pixel / job.size, x = pixel % job.size;
            const float value = rotated(job, plane, rotation, y, x);
#pragma unroll
            for (int turn = 0; turn < 4; ++turn) {
                if (turn >= job.turns()) continue;
                const float difference = job.restored[plane * area + turned(y, x, turn, job.size)] - value;
                sums[turn] += difference * difference;
            }
        }
    }

    __shared__ float warp_totals[4][kThreads / kWarp];
#pragma unroll
    for (int turn = 0; turn < 4; ++turn) {
        const float total = warp_sum(sums[turn]);
        if (threadIdx.x % kWarp == 0) warp_totals[turn][threadIdx.x / kWarp] = total;
    }
    __syncthreads();
    if (const int turn = threadIdx.x; turn < job.turns()) {
        float total = 0;
        for (int warp = 0; warp < kThreads / kWarp; ++warp) total += warp_totals[turn][warp];
        job.errors[image * job.angles + turn * bases + base] = total;
    }
}

// A block per plane.
__global__ void differentiate_kernel(RestorationLoss job) {
    const int64_t plane = blockIdx.x, image = plane / job.channels;
    const int best = best_angle(job, image), area = job.size * job.size;
    if (plane % job.channels == 0 && threadIdx.x == 0) write_loss(job, image, best);
    const Rotation rotation(job, best);
    for (int pixel = threadIdx.x; pixel < area; pixel += kThreads) {
        const float value = rotated(job, plane, rotation, pixel / job.size, pixel % job.size);
        job.gradient[plane * area + pixel] = gradient_scale(job) * (job.restored[plane * area + pixel] - value);
    }
}

}  // namespace

void run_cuda(const RestorationLoss& job, Stream stream) {
    launch(compare_kernel, int64_t(job.batch) * job.base_angles(), kThreads, stream, job);
    launch(differentiate_kernel, int64_t(job.batch) * job.channels, kThreads, stream, job);
}

}  // namespace cloudhpc
