// driver KERNEL SIZE... runs one CUDA kernel on the shim. Inputs come raw on stdin, and outputs go to stdout.
#include <cstdio>
#include <string>

#include "cuda_shim.h"
#include "dino_loss/cuda.cu"
#include "nearest_centroid/cuda.cu"
#include "restoration_loss/cuda.cu"

template <class T> std::vector<T> input(size_t count) {
    std::vector<T> values(count);
    if (std::fread(values.data(), sizeof(T), count, stdin) != count) throw std::runtime_error("short input");
    return values;
}

template <class... T> void output(const std::vector<T>&... arrays) {
    (std::fwrite(arrays.data(), sizeof(T), arrays.size(), stdout), ...);
}

template <class T> void nearest(int rows, int classes, int dims, bool cosine) {
    const auto x = input<T>(rows * dims), centroids = input<T>(classes * dims);
    std::vector<int64_t> index(rows);
    std::vector<T> distance(rows), runner_up(rows);
    const cloudhpc::NearestCentroid<T> job{x.data(), centroids.data(), rows,           classes, dims,
                                           cosine,   index.data(),     distance.data(), runner_up.data()};
    cloudhpc::run_cuda(job, {});
    output(index, distance, runner_up);
}

void restoration(int batch, int channels, int size, int factor, int angles) {
    const int count = batch * channels * size * size;
    const auto restored = input<float>(count), images = input<float>(count * factor * factor);
    std::vector<float> errors(batch * angles), loss(batch), gradient(count);
    std::vector<int64_t> best(batch);
    const cloudhpc::RestorationLoss job{restored.data(), images.data(), batch,       channels,    size,           factor,
                                        angles,          errors.data(), loss.data(), best.data(), gradient.data()};
    cloudhpc::run_cuda(job, {});
    output(best, loss, gradient);
}

template <class T> void dino(int students, int teachers, int batch, int width) {
    const auto student = input<T>(students * batch * width), teacher = input<T>(teachers * batch * width);
    const auto center = input<float>(width), upstream = input<float>(1);
    std::vector<cloudhpc::Softmax> softmax((students + teachers) * batch);
    std::vector<float> losses(teachers * batch), mean(width);
    std::vector<T> gradient(student.size());
    const cloudhpc::DinoInputs<T> inputs{student.data(), teacher.data(), center.data(), students, teachers,
                                         batch,          width,          10,            20,       softmax.data()};
    cloudhpc::run_cuda(cloudhpc::DinoLoss<T>{inputs, losses.data(), mean.data()}, {});
    cloudhpc::run_cuda(cloudhpc::DinoGradient<T>{inputs, upstream.data(), gradient.data()}, {});
    output(losses, mean, gradient);
}

int main(int count, char** words) {
    const std::string kernel = words[1];
    std::vector<int> n;
    for (int i = 2; i < count; ++i) n.push_back(std::stoi(words[i]));
    if (kernel == "nearest-float32") nearest<float>(n[0], n[1], n[2], n[3]);
    if (kernel == "nearest-float64") nearest<double>(n[0], n[1], n[2], n[3]);
    if (kernel == "dino-float32") dino<float>(n[0], n[1], n[2], n[3]);
    if (kernel == "dino-float16") dino<cloudhpc::Float16>(n[0], n[1], n[2], n[3]);
    if (kernel == "dino-bfloat16") dino<cloudhpc::BFloat16>(n[0], n[1], n[2], n[3]);
    if (kernel == "restoration") restoration(n[0], n[1], n[2], n[3], n[4]);
}
