// A warp takes 4 rows against 8 centroids at a time. Its lanes run along the dimensions, so loads
// coalesce, and each value loaded serves 4 or 8 differences.
#include "common/launch.cuh"
#include "nearest_centroid/kernel.h"

namespace cloudhpc {
namespace {

constexpr int kTileRows = 4, kTileClasses = 8;
constexpr int kWarpsPerBlock = 4;
static_assert(kTileRows * kTileClasses == kWarp, "each lane ends with one of the tile's sums");

// Sums each of 32 values over the warp in 31 shuffles. Lane i returns the total of values[i].
template <class T> __device__ T transposed_sum(T (&values)[kWarp], int lane) {
#pragma unroll
    for (int half = kWarp / 2; half > 0; half /= 2) {
        const bool upper = lane & half;
#pragma unroll
        for (int i = 0; i < kWarp / 2; ++i) {
            if (i >= half) continue;
            const T keep = upper ? values[i + half] : values[i], give = upper ? values[i] : values[i + half];
            values[i] = keep + __shfl_xor_sync(kAllLanes, give, half);
        }
    }
    return values[0];
}

template <class T> __device__ T inverse_norm(const T* row, int64_t dims, int lane) {
    double squared = 0;
    for (int64_t j = lane; j < dims; j += kWarp) squared += double(row[j]) * row[j];
    return T(1 / std::sqrt(warp_sum(squared)));
}

__device__ inline int64_t clamp_below(int64_t index, int64_t count) { return index < count ? index : count - 1; }

template <class T> __global__ void nearest_centroid_kernel(NearestCentroid<T> job) {
    const int lane = threadIdx.x % kWarp;
    const int64_t top = (int64_t(blockIdx.x) * kWarpsPerBlock + threadIdx.x / kWarp) * kTileRows;
    if (top >= job.rows) return;

    const T* rows[kTileRows];
    T scales[kTileRows];
#pragma unroll
    for (int r = 0; r < kTileRows; ++r) {
        rows[r] = job.x + clamp_below(top + r, job.rows) * job.dims;
        scales[r] = job.cosine ? inverse_norm(rows[r], job.dims, lane) : T(1);
    }

    Podium<T> podium;
    for (int first = 0; first < job.classes; first += kTileClasses) {
        T sums[kWarp] = {};
        for (int64_t j = lane; j < job.dims; j += kWarp) {
            T values[kTileRows];
#pragma unroll
            for (int r = 0; r < kTileRows; ++r) values[r] = rows[r][j];
#pragma unroll
            for (int c = 0; c < kTileClasses; ++c) {
                const T centroid = job.centroids[clamp_below(first + c, job.classes) * job.dims + j];
#pragma unroll
                for (int r = 0; r < kTileRows; ++r) {
                    const T difference = values[r] * scales[r] - centroid;
                    sums[r * kTileClasses + c] += difference * difference;
                }
            }
        }
        const T squared = transposed_sum(sums, lane);
        const int candidate = first + lane % kTileClasses;
        if (candidate < job.classes) podium.offer(squared, candidate);
    }

    for (int step = kTileClasses / 2; step > 0; step /= 2) {
        const T first = __shfl_xor_sync(kAllLanes, podium.first, step);
        const T second = __shfl_xor_sync(kAllLanes, podium.second, step);
        podium.offer(first, __shfl_xor_sync(kAllLanes, podium.index, step));
        if (second < podium.second) podium.second = second;
    }
    const int64_t row = top + lane / kTileClasses;
    if (lane % kTileClasses == 0 && row < job.rows) podium.write(job, row);
}

}  // namespace

template <class T> void run_cuda(const NearestCentroid<T>& job, Stream stream) {
    constexpr int block_rows = kTileRows * kWarpsPerBlock;
    launch(nearest_centroid_kernel<T>, (job.rows + block_rows - 1) / block_rows, kWarpsPerBlock * kWarp, stream, job);
}

template void run_cuda(const NearestCentroid<float>&, Stream);
template void run_cuda(const NearestCentroid<double>&, Stream);

}  // namespace cloudhpc
