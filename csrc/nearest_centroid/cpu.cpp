// Vector lanes run over centroids, so any number of dimensions vectorises and a row's result
// doesn't depend on its place in the batch.
#include <vector>

#include "common/simd.h"
#include "nearest_centroid/kernel.h"

namespace cloudhpc {
namespace {

constexpr int kRows = 6;         // 6 rows x 2 vectors of sums, with their operands, fill AVX2's 16 registers
constexpr int kRowsPerTask = 96;
constexpr int kSpan = 256;  // dimensions summed at a time: keeps rounding low and the centroids in L1

// Adds one span's squared differences, for kRows rows and `Groups` vectors of centroids.
template <int Groups, class T, class V>
void add_span(const T* const* rows, int64_t begin, int64_t end, const V* centroids, int64_t dims, V* totals,
              int64_t groups) {
    constexpr int64_t kLine = 64 / sizeof(T);
    typename V::Vector sums[kRows][Groups] = {};
    for (int64_t line = begin; line < end; line += kLine) {
        for (int r = 0; r < kRows; ++r) __builtin_prefetch(rows[r] + kRows * dims + line);
        for (int64_t j = line; j < std::min(line + kLine, end); ++j) {
#pragma GCC unroll 6
            for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
                for (int g = 0; g < Groups; ++g) {
                    const auto difference = rows[r][j] - centroids[g * dims + j].v;
                    sums[r][g] += difference * difference;
                }
            }
        }
    }
    for (int r = 0; r < kRows; ++r)
        for (int g = 0; g < Groups; ++g) totals[r * groups + g].v += sums[r][g];
}

template <class T> void normalise(const T* row, int64_t dims, T* unit) {
    double squared = 0;
#pragma omp simd reduction(+ : squared)
    for (int64_t j = 0; j < dims; ++j) squared += double(row[j]) * row[j];
    const T scale = T(1 / std::sqrt(squared));
    for (int64_t j = 0; j < dims; ++j) unit[j] = row[j] * scale;
}

// Here the lanes run over rows, because a row's comparisons would each be an unpredictable branch.
template <class T> void rank(const NearestCentroid<T>& job, const T* squared, int64_t pitch, int64_t top, int64_t count) {
    T first[kRowsPerTask], second[kRowsPerTask];
    int index[kRowsPerTask];
    for (int r = 0; r < count; ++r) first[r] = second[r] = INFINITY, index[r] = -1;
    for (int c = 0; c < job.classes; ++c) {
#pragma omp simd
        for (int r = 0; r < int(count); ++r) {
            Podium<T> podium{first[r], second[r], index[r]};
            podium.offer(squared[r * pitch + c], c);
            first[r] = podium.first, second[r] = podium.second, index[r] = podium.index;
        }
    }
    for (int r = 0; r < count; ++r) Podium<T>{first[r], second[r], index[r]}.write(job, top + r);
}

template <class T, class V>
void label_rows(const NearestCentroid<T>& job, const V* centroids, int64_t first, int64_t count) {
    const int64_t dims = job.dims, groups = ceil_div(job.classes, V::lanes);
    const int64_t padded = ceil_div(count, kRows) * kRows;
    std::vector<V> totals(padded * groups);
    std::vector<T> units(job.cosine ? count * dims : 0);
    const T* x = job.x + first * dims;
    if (job.cosine) {
        for (int64_t r = 0; r < count; ++r) normalise(x + r * dims, dims, &units[r * dims]);
        x = units.data();
    }
    for (int64_t begin = 0; begin < dims; begin += kSpan) {
        const int64_t end = std::min(begin + kSpan, dims);
        for (int64_t top = 0; top < count; top += kRows) {
            const T* rows[kRows];
            for (int r = 0; r < kRows; ++r) rows[r] = x + std::min(top + r, count - 1) * dims;
            V* sums = &totals[top * groups];
            int64_t g = 0;
            for (; g + 2 <= groups; g += 2) add_span<2>(rows, begin, end, centroids + g * dims, dims, sums + g, groups);
            if (g < groups) add_span<1>(rows, begin, end, centroids + g * dims, dims, sums + g, groups);
        }
    }
    rank(job, reinterpret_cast<const T*>(totals.data()), groups * V::lanes, first, count);
}

}  // namespace

template <class T> void run_cpu(const NearestCentroid<T>& job) {
    const int64_t lanes = vector_bytes() / sizeof(T), groups = ceil_div(job.classes, lanes);
    std::vector<Simd<T, 64>> storage(ceil_div(groups * job.dims * vector_bytes(), 64));
    T* transposed = reinterpret_cast<T*>(storage.data());  // (groups, dims, lanes)
    for (int64_t c = 0; c < job.classes; ++c) {
        T* lane = transposed + c / lanes * job.dims * lanes + c % lanes;
        for (int64_t j = 0; j < job.dims; ++j) lane[j * lanes] = job.centroids[c * job.dims + j];
    }
    // A small batch makes smaller tasks, so that it still reaches every thread.
    const int64_t task_rows = std::min<int64_t>(kRowsPerTask, kRows * ceil_div(job.rows, 16 * kRows));
    parallel_for(ceil_div(job.rows, task_rows), [&](auto width, int64_t task) {
        const int64_t first = task * task_rows;
        const auto* centroids = reinterpret_cast<const Simd<T, width>*>(transposed);
        label_rows(job, centroids, first, std::min(task_rows, job.rows - first));
    });
}

template void run_cpu(const NearestCentroid<float>&);
template void run_cpu(const NearestCentroid<double>&);

}  // namespace cloudhpc
