// min over angles of mean((shrink(rotate(image)) - restored)^2), and its gradient.
//
// A quarter turn only permutes pixels. So when 4 divides the number of angles, only the first
// quadrant is interpolated, and each value is compared at its four quarter-turned places.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/device.h"
#include "common/portable.h"

namespace cloudhpc {

struct RestorationLoss {
    const float* restored;  // (batch, channels, size, size)
    const float* images;    // (batch, channels, size * factor, size * factor)
    int batch, channels, size, factor, angles;
    float* errors;    // (batch, angles) of scratch: summed squared errors
    float* loss;      // (batch)
    int64_t* best;    // (batch): the index of the best angle
    float* gradient;  // like restored: of the batch's mean loss

    HOST_DEVICE int image_size() const { return size * factor; }
    HOST_DEVICE int turns() const { return angles % 4 == 0 ? 4 : 1; }
    HOST_DEVICE int base_angles() const { return angles / turns(); }
};

// Counter-clockwise about the image's centre, with row 0 on top.
struct Rotation {
    float cos, sin, centre;

    HOST_DEVICE Rotation(const RestorationLoss& job, int angle) : centre((job.image_size() - 1) * 0.5f) {
        const double radians = 6.283185307179586 * angle / job.angles;
        cos = float(std::cos(radians));
        sin = float(std::sin(radians));
    }
    HOST_DEVICE float source_x(int y, int x) const { return cos * (x - centre) - sin * (y - centre) + centre; }
    HOST_DEVICE float source_y(int y, int x) const { return sin * (x - centre) + cos * (y - centre) + centre; }
};

// Where pixel (y, x) lands after some counter-clockwise quarter turns.
HOST_DEVICE int turned(int y, int x, int turns, int size) {
    const int last = size - 1;
    if (turns == 0) return y * size + x;
    if (turns == 1) return (last - x) * size + y;
    if (turns == 2) return (last - y) * size + last - x;
    return x * size + last - y;
}

// The first of equal minima. A NaN anywhere in the input reaches angle 0, and so stays the answer.
HOST_DEVICE int best_angle(const RestorationLoss& job, int64_t image) {
    const float* errors = job.errors + image * job.angles;
    int best = 0;
    for (int angle = 1; angle < job.angles; ++angle)
        if (errors[angle] < errors[best]) best = angle;
    return best;
}

HOST_DEVICE void write_loss(const RestorationLoss& job, int64_t image, int best) {
    job.best[image] = best;
    job.loss[image] = job.errors[image * job.angles + best] / (float(job.channels) * job.size * job.size);
}

HOST_DEVICE float gradient_scale(const RestorationLoss& job) {
    return 2 / (float(job.batch) * job.channels * job.size * job.size);
}

void run_cpu(const RestorationLoss& job);
void run_cuda(const RestorationLoss& job, Stream stream);

}  // namespace cloudhpc
