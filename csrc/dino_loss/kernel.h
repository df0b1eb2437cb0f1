// DINO's cross-entropy between the teacher's centred, sharpened softmax and the student's, over
// every pair of different views.
//
// The forward pass leaves each row's softmax statistics, and the backward pass turns them into the
// gradient. So no probabilities are stored, and the caller's loss scale is applied in float32,
// before a half-precision gradient could underflow.
#pragma once

#include <cstdint>

#include "common/device.h"
#include "common/portable.h"

namespace cloudhpc {

// softmax(x / temperature) = exp((x - peak) / temperature) / total
struct Softmax {
    float peak, total;
};

// A row is one view of one image: row = view * batch + image.
template <class T> struct DinoInputs {
    const T* student;     // (student_views, batch, width)
    const T* teacher;     // (teacher_views, batch, width): the student's first views
    const float* center;  // (width)
    int student_views, teacher_views;
    int64_t batch, width;
    float student_sharpness, teacher_sharpness;  // 1 / temperature
    Softmax* softmax;                            // the student's rows, then the teacher's

    HOST_DEVICE int64_t student_rows() const { return student_views * batch; }
    HOST_DEVICE int64_t teacher_rows() const { return teacher_views * batch; }
    HOST_DEVICE float pairs() const { return float(teacher_rows()) * (student_views - 1); }
};

template <class T> struct DinoLoss : DinoInputs<T> {
    float* losses;        // (teacher rows): each one's share of the mean loss
    float* teacher_mean;  // (width)
};

template <class T> struct DinoGradient : DinoInputs<T> {
    const float* upstream;  // one value: the gradient of the loss
    T* gradient;            // like student
};

void run_cpu(const DinoLoss<float>& job);
void run_cpu(const DinoGradient<float>& job);

// Half precisions, as their bits. Only the CUDA kernels read them.
struct Float16 {
    uint16_t bits;
};
struct BFloat16 {
    uint16_t bits;
};

template <class T> void run_cuda(const DinoLoss<T>& job, Stream stream);
template <class T> void run_cuda(const DinoGradient<T>& job, Stream stream);

}  // namespace cloudhpc
