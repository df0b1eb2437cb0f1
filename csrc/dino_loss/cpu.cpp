// A task for each image, whose rows then stay in the cache from one pass to the next.
#include <cmath>

#include "common/pages.h"
#include "common/simd.h"
#include "dino_loss/kernel.h"

namespace cloudhpc {
namespace {

constexpr int64_t kSpan = 1024;  // values summed at a time: keeps rounding low and the scratch in L1

// exp(x) for x <= 0, to 2e-7, in a form that vectorises. NaN stays NaN. Below -60 it gives 0,
// because subnormal products are slow.
inline float decay(float x) {
    constexpr float kRounder = 12583039.0f;  // 1.5 * 2^23 + 127: leaves a biased exponent in the low bits
    const float shifted = x * 1.44269504f + kRounder, whole = shifted - kRounder, r = x - whole * 0.693147181f;
    uint32_t bits;
    std::memcpy(&bits, &shifted, 4);
    bits <<= 23;
    float power;
    std::memcpy(&power, &bits, 4);
    const float series = 1 + r * (0.9999997f + r * (0.4999915f + r * (0.16667652f + r * (0.04189782f + r * 0.00828929f))));
    return x < -60 ? 0 : series * power;
}

template <class Term> float largest(int64_t count, const Term& term) {
    float peak = -INFINITY;
#pragma omp simd reduction(max : peak)
    for (int64_t k = 0; k < count; ++k) peak = std::max(peak, term(k));
    return peak;
}

template <class Term> float sum(int64_t count, const Term& term) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t k = 0; k < count; ++k) total += term(k);
    return total;
}

template <class Body> void for_spans(int64_t width, const Body& body) {
    for (int64_t start = 0; start < width; start += kSpan) body(start, std::min(kSpan, width - start));
}

void measure_student(const DinoLoss<float>& job, int64_t row) {
    const float *logits = job.student + row * job.width, sharpness = job.student_sharpness;
    const float peak = largest(job.width, [=](int64_t k) { return logits[k]; });
    double total = 0;
    for_spans(job.width, [&](int64_t start, int64_t count) {
        total += sum(count, [=](int64_t k) { return decay((logits[start + k] - peak) * sharpness); });
    });
    job.softmax[row] = {peak, float(total)};
}

// -log softmax(s) = log(total) + (peak - s) / temperature. Neither part is negative, so nothing cancels.
void compare_teacher(const DinoLoss<float>& job, int64_t row) {
    const float *logits = job.teacher + row * job.width, *center = job.center, sharpness = job.teacher_sharpness;
    const float peak = largest(job.width, [=](int64_t k) { return logits[k] - center[k]; });
    const int64_t image = row % job.batch;
    double total = 0, shortfall = 0, logs = 0;
    for_spans(job.width, [&](int64_t start, int64_t count) {
        float storage[kSpan], *weights = storage;
        total += sum(count, [=](int64_t k) {
            return weights[k] = decay((logits[start + k] - center[start + k] - peak) * sharpness);
        });
        for (int64_t other = image; other < job.student_rows(); other += job.batch) {
            const float *student = job.student + other * job.width + start, top = job.softmax[other].peak;
            if (other != row) shortfall += sum(count, [=](int64_t k) { return weights[k] * (top - student[k]); });
        }
    });
    for (int64_t other = image; other < job.student_rows(); other += job.batch)
        if (other != row) logs += std::log(job.softmax[other].total);
    job.softmax[job.student_rows() + row] = {peak, float(total)};
    job.losses[row] = float((logs + shortfall / total * job.student_sharpness) / job.pairs());
}

void differentiate(const DinoGradient<float>& job, int64_t row) {
    const float scale = *job.upstream * job.student_sharpness / job.pairs();
    for_spans(job.width, [&](int64_t start, int64_t count) {
        const float *student = job.student + row * job.width + start, *center = job.center + start;
        float* out = job.gradient + row * job.width + start;
        const float peak = job.softmax[row].peak, sharpness = job.student_sharpness;
        const float share = scale * (job.teacher_views - (row < job.teacher_rows())) / job.softmax[row].total;
#pragma omp simd
        for (int64_t k = 0; k < count; ++k) out[k] = share * decay((student[k] - peak) * sharpness);
        for (int64_t other = row % job.batch; other < job.teacher_rows(); other += job.batch) {
            if (other == row) continue;
            const Softmax theirs = job.softmax[job.student_rows() + other];
            const float *teacher = job.teacher + other * job.width + start, sharper = job.teacher_sharpness;
            const float top = theirs.peak, weight = scale / theirs.total;
#pragma omp simd
            for (int64_t k = 0; k < count; ++k) out[k] -= weight * decay((teacher[k] - center[k] - top) * sharper);
        }
    });
}

}  // namespace

void run_cpu(const DinoLoss<float>& job) {
    parallel_for(job.batch, [&](auto, int64_t image) {
        for (int64_t row = image; row < job.student_rows(); row += job.batch) measure_student(job, row);
        for (int64_t row = image; row < job.teacher_rows(); row += job.batch) compare_teacher(job, row);
    });
    parallel_for(ceil_div(job.width, kSpan), [&](auto, int64_t span) {
        const int64_t start = span * kSpan, count = std::min(kSpan, job.width - start);
        float sums[kSpan] = {};
        for (int64_t row = 0; row < job.teacher_rows(); ++row)
            for (int64_t k = 0; k < count; ++k) sums[k] += job.teacher[row * job.width + start + k];
        for (int64_t k = 0; k < count; ++k) job.teacher_mean[start + k] = sums[k] / job.teacher_rows();
    });
}

void run_cpu(const DinoGradient<float>& job) {
    prefer_huge_pages(job.gradient, job.student_rows() * job.width * sizeof(float));
    parallel_for(job.student_rows(), [&](auto, int64_t row) { differentiate(job, row); });
}

}  // namespace cloudhpc
