// Each row's two nearest centroids. Distances are sums of squared differences, because the
// quicker |x|^2 - 2xc + |c|^2 cancels to noise when the vectors lie far from the origin.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/device.h"
#include "common/portable.h"

namespace cloudhpc {

template <class T> struct NearestCentroid {
    const T* x;          // (rows, dims)
    const T* centroids;  // (classes, dims), of unit length for the cosine metric
    int64_t rows, classes, dims;
    bool cosine;
    int64_t* index;  // (rows); -1 where no distance is finite
    T* distance;     // (rows)
    T* runner_up;    // (rows); the distance to the second nearest
};

// The two smallest squared distances so far. The lower index wins a tie, and NaN never enters.
template <class T> struct Podium {
    T first = INFINITY, second = INFINITY;
    int index = -1;

    HOST_DEVICE void offer(T squared, int candidate) {
        const bool wins = squared < first || (squared == first && candidate < index);
        const T loser = wins ? first : squared;
        second = loser < second ? loser : second;
        first = wins ? squared : first;
        index = wins ? candidate : index;
    }

    HOST_DEVICE void write(const NearestCentroid<T>& job, int64_t row) const {
        // Between unit vectors, 1 - cos is half the squared distance.
        job.index[row] = index;
        job.distance[row] = index < 0 ? T(NAN) : job.cosine ? first / 2 : std::sqrt(first);
        job.runner_up[row] = index < 0 ? T(NAN) : job.cosine ? second / 2 : std::sqrt(second);
    }
};

template <class T> void run_cpu(const NearestCentroid<T>& job);
template <class T> void run_cuda(const NearestCentroid<T>& job, Stream stream);

}  // namespace cloudhpc
