// Vector lanes run over planes (image x channel), which share every interpolation weight.
#include <vector>

#include "common/simd.h"
#include "restoration_loss/kernel.h"

namespace cloudhpc {
namespace {

// A vector's worth of planes, interleaved, inside a border of zeros that spares all bounds checks.
template <class V> class PlaneGroup {
  public:
    PlaneGroup(const RestorationLoss& job, int64_t group)
        : first(group * V::lanes),
          count(int(std::min<int64_t>(V::lanes, int64_t(job.batch) * job.channels - first))),
          job_(job), side_(job.image_size()), pitch_(side_ + 3), pixels_(pitch_ * pitch_), line_(job.size),
          corner_(side_), right_(side_), down_(side_) {
        for (int y = 0; y < side_; ++y) interleave(job.images, side_, y, &pixels_[(y + 1) * pitch_ + 1]);
    }

    void interleave(const float* planes, int side, int y, V* out) const {
        for (int lane = 0; lane < count; ++lane) {
            const float* row = planes + ((first + lane) * side + y) * side;
            for (int x = 0; x < side; ++x) reinterpret_cast<float*>(out + x)[lane] = row[x];
        }
    }

    // Row y of the rotated and shrunk planes.
    const V* rotated_row(const Rotation& rotation, int y) {
        const int factor = job_.factor, size = job_.size, pitch = pitch_;
        const float share = 1.0f / (factor * factor);
        const V* pixels = pixels_.data();
        const int* corner = corner_.data();
        const float *right = right_.data(), *down = down_.data();
        V* line = line_.data();
        for (int part = 0; part < factor; ++part) {
            locate(rotation, y * factor + part);
            for (int x = 0, i = 0; x < size; ++x) {
                typename V::Vector sum = {};
                for (const int end = i + factor; i < end; ++i) {
                    const V* p = pixels + corner[i];
                    const auto top = p[0].v + right[i] * (p[1].v - p[0].v);
                    const auto bottom = p[pitch].v + right[i] * (p[pitch + 1].v - p[pitch].v);
                    sum += top + down[i] * (bottom - top);
                }
                line[x].v = part ? line[x].v + sum * share : sum * share;
            }
        }
        return line;
    }

    const int64_t first;
    const int count;

  private:
    void locate(const Rotation rotation, int y) {
        const int side = side_, pitch = pitch_;
        const float limit = side + 1;
        int* corner = corner_.data();
        float *right = right_.data(), *down = down_.data();
#pragma omp simd
        for (int x = 0; x < side; ++x) {
            float u = rotation.source_x(y, x) + 1, v = rotation.source_y(y, x) + 1;
            u = u < 0 ? 0 : u > limit ? limit : u;
            v = v < 0 ? 0 : v > limit ? limit : v;
            corner[x] = int(v) * pitch + int(u);
            right[x] = u - int(u);
            down[x] = v - int(v);
        }
    }

    const RestorationLoss& job_;
    const int side_, pitch_;
    std::vector<V> pixels_, line_;
    std::vector<int> corner_;
    std::vector<float> right_, down_;
};

// Fills plane_errors(plane, angle) for one group.
template <class V> void compare(const RestorationLoss& job, int64_t group, float* plane_errors) {
    PlaneGroup<V> planes(job, group);
    const int size = job.size, bases = job.base_angles();
    std::vector<V> restored(size * size);
    for (int y = 0; y < size; ++y) planes.interleave(job.restored, size, y, &restored[y * size]);
    for (int base = 0; base < bases; ++base) {
        const Rotation rotation(job, base);
        V totals[4] = {};
        for (int y = 0; y < size; ++y) {
            const V* line = planes.rotated_row(rotation, y);
            for (int turn = 0; turn < job.turns(); ++turn) {
                const int start = turned(y, 0, turn, size), step = turned(y, 1, turn, size) - start;
                typename V::Vector sum = {};
                for (int x = 0; x < size; ++x) {
                    const auto difference = restored[start + x * step].v - line[x].v;
                    sum += difference * difference;
                }
                totals[turn].v += sum;
            }
        }
        for (int turn = 0; turn < job.turns(); ++turn)
            for (int lane = 0; lane < planes.count; ++lane)
                plane_errors[(planes.first + lane) * job.angles + turn * bases + base] = totals[turn].v[lane];
    }
}

template <class V> void differentiate(const RestorationLoss& job, int64_t group) {
    PlaneGroup<V> planes(job, group);
    const int size = job.size;
    const float scale = gradient_scale(job);
    for (int begin = 0, end; begin < planes.count; begin = end) {
        const int64_t image = (planes.first + begin) / job.channels;
        end = int(std::min<int64_t>(planes.count, (image + 1) * job.channels - planes.first));
        const Rotation rotation(job, int(job.best[image]));
        for (int y = 0; y < size; ++y) {
            const float* line = reinterpret_cast<const float*>(planes.rotated_row(rotation, y));
            for (int lane = begin; lane < end; ++lane) {
                const int64_t at = ((planes.first + lane) * size + y) * size;
                for (int x = 0; x < size; ++x)
                    job.gradient[at + x] = scale * (job.restored[at + x] - line[x * V::lanes + lane]);
            }
        }
    }
}

}  // namespace

void run_cpu(const RestorationLoss& job) {
    const int64_t planes = int64_t(job.batch) * job.channels;
    const int64_t groups = ceil_div(planes, vector_bytes() / sizeof(float));
    std::vector<float> plane_errors(planes * job.angles);
    parallel_for(groups, [&](auto width, int64_t group) { compare<Simd<float, width>>(job, group, plane_errors.data()); });
    std::fill_n(job.errors, int64_t(job.batch) * job.angles, 0.0f);
    for (int64_t plane = 0; plane < planes; ++plane)
        for (int angle = 0; angle < job.angles; ++angle)
            job.errors[plane / job.channels * job.angles + angle] += plane_errors[plane * job.angles + angle];
    for (int image = 0; image < job.batch; ++image) write_loss(job, image, best_angle(job, image));
    parallel_for(groups, [&](auto width, int64_t group) { differentiate<Simd<float, width>>(job, group); });
}

}  // namespace cloudhpc
