// cloudhpc._native: checks DLPack arrays and hands their memory to the kernels.
// Callers allocate the outputs, so nothing here depends on PyTorch or CuPy.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>
#include <omp.h>

#include "convolution/kernel.h"
#include "dino_loss/kernel.h"
#include "nearest_centroid/kernel.h"
#include "restoration_loss/kernel.h"
#include "squares/kernel.h"
#include "ward/chain.h"

namespace nb = nanobind;
using namespace cloudhpc;

template <> struct nb::detail::dtype_traits<Float16> {
    static constexpr dlpack::dtype value{uint8_t(dlpack::dtype_code::Float), 16, 1};
    static constexpr auto name = const_name("float16");
};
template <> struct nb::detail::dtype_traits<BFloat16> {
    static constexpr dlpack::dtype value{uint8_t(dlpack::dtype_code::Bfloat), 16, 1};
    static constexpr auto name = const_name("bfloat16");
};

namespace {

template <class T, size_t Dims> using Array = nb::ndarray<T, nb::ndim<Dims>, nb::c_contig>;
template <class T, size_t Dims> using HostArray = nb::ndarray<T, nb::ndim<Dims>, nb::c_contig, nb::device::cpu>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

constexpr size_t kLargestSide = 16384;  // keeps a plane's pixel count within an int

// A converted copy would swallow a kernel's output.
auto exact(const char* name) { return nb::arg(name).noconvert(); }

void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

template <class A> bool has_shape(const A& array, std::initializer_list<size_t> shape) {
    return std::equal(shape.begin(), shape.end(), array.shape_ptr());
}

template <bool HasCpuKernel = true, class Job, class First, class... Rest>
void run(const Job& job, [[maybe_unused]] uintptr_t stream, const First& first, const Rest&... rest) {
    require(((rest.device_type() == first.device_type() && rest.device_id() == first.device_id()) && ...),
            "the arrays are on different devices");
    nb::gil_scoped_release unlocked;
    if constexpr (HasCpuKernel)
        if (first.device_type() == nb::device::cpu::value) return run_cpu(job);
#ifdef CLOUDHPC_CUDA_ARCHS
    if (first.device_type() == nb::device::cuda::value) return run_cuda(job, Stream{first.device_id(), stream});
#endif
    require(false, "this build has no kernels for the arrays' device");
}

template <class T> void bind_nearest_centroid(nb::module_& module) {
    module.def(
        "nearest_centroid",
        [](Array<const T, 2> x, Array<const T, 2> centroids, bool cosine, Array<int64_t, 1> index,
           Array<T, 1> distance, Array<T, 1> runner_up, uintptr_t stream) {
            const size_t rows = x.shape(0), dims = x.shape(1), classes = centroids.shape(0);
            require(rows && dims && classes && classes < INT32_MAX / 2, "an array is empty or too large");
            require(centroids.shape(1) == dims, "x and the centroids differ in length");
            require(index.size() == rows && distance.size() == rows && runner_up.size() == rows, "wrong output size");
            const NearestCentroid<T> job{x.data(), centroids.data(), int64_t(rows), int64_t(classes), int64_t(dims),
                                         cosine,   index.data(),     distance.data(), runner_up.data()};
            run(job, stream, x, centroids, index, distance, runner_up);
        },
        exact("x"), exact("centroids"), nb::arg("cosine"), exact("index"), exact("distance"), exact("runner_up"),
        nb::arg("stream"));
}

void bind_restoration_loss(nb::module_& module) {
    module.def(
        "restoration_loss",
        [](Array<const float, 4> restored, Array<const float, 4> images, Array<float, 2> errors, Array<float, 1> loss,
           Array<int64_t, 1> best, Array<float, 4> gradient, uintptr_t stream) {
            const size_t batch = restored.shape(0), channels = restored.shape(1), size = restored.shape(2);
            const size_t side = images.shape(2), angles = errors.shape(1);
            require(restored.size() && side && angles, "an array is empty");
            require(side <= kLargestSide && batch * channels < INT32_MAX && angles < INT32_MAX, "an array is too large");
            require(restored.shape(3) == size && side % size == 0 && has_shape(images, {batch, channels, side, side}),
                    "the images don't match the restorations");
            require(errors.shape(0) == batch && loss.size() == batch && best.size() == batch &&
                        has_shape(gradient, {batch, channels, size, size}),
                    "wrong output size");
            const RestorationLoss job{restored.data(), images.data(), int(batch),  int(channels), int(size), int(side / size),
                                      int(angles),     errors.data(), loss.data(), best.data(),   gradient.data()};
            run(job, stream, restored, images, errors, loss, best, gradient);
        },
        exact("restored"), exact("images"), exact("errors"), exact("loss"), exact("best"), exact("gradient"),
        nb::arg("stream"));
}

template <class T>
DinoInputs<T> dino_inputs(const Array<const T, 3>& student, const Array<const T, 3>& teacher,
                          const Array<const float, 1>& center, const Array<float, 2>& softmax, double student_temp,
                          double teacher_temp) {
    const size_t views = student.shape(0), teachers = teacher.shape(0), batch = student.shape(1), width = center.size();
    require(teacher.size() && views > 1 && teachers <= views && views < INT32_MAX, "wrong number of views");
    require(student.shape(2) == width && has_shape(teacher, {teachers, batch, width}), "the logits don't match");
    require(has_shape(softmax, {(views + teachers) * batch, 2}), "wrong output size");
    return {student.data(), teacher.data(), center.data(),    int(views),       int(teachers),
            int64_t(batch), int64_t(width), float(1 / student_temp), float(1 / teacher_temp),
            reinterpret_cast<Softmax*>(softmax.data())};
}

template <class T> void bind_dino_loss(nb::module_& module) {
    constexpr bool on_cpu = std::is_same_v<T, float>;
    const auto define = [&](const char* name, auto function) {
        module.def(name, function, exact("student"), exact("teacher"), exact("center"), exact("softmax"), exact("first"),
                   exact("second"), nb::arg("student_temp"), nb::arg("teacher_temp"), nb::arg("stream"));
    };
    define("dino_loss", [](Array<const T, 3> student, Array<const T, 3> teacher, Array<const float, 1> center,
                           Array<float, 2> softmax, Array<float, 2> losses, Array<float, 1> mean, double student_temp,
                           double teacher_temp, uintptr_t stream) {
        const DinoLoss<T> job{dino_inputs(student, teacher, center, softmax, student_temp, teacher_temp), losses.data(),
                              mean.data()};
        require(int64_t(losses.size()) == job.teacher_rows() && mean.size() == center.size(), "wrong output size");
        run<on_cpu>(job, stream, student, teacher, center, softmax, losses, mean);
    });
    define("dino_gradient", [](Array<const T, 3> student, Array<const T, 3> teacher, Array<const float, 1> center,
                               Array<float, 2> softmax, Array<const float, 1> upstream, Array<T, 3> gradient,
                               double student_temp, double teacher_temp, uintptr_t stream) {
        const DinoGradient<T> job{dino_inputs(student, teacher, center, softmax, student_temp, teacher_temp),
                                  upstream.data(), gradient.data()};
        require(upstream.size() == 1 && gradient.size() == student.size(), "wrong output size");
        run<on_cpu>(job, stream, student, teacher, center, softmax, upstream, gradient);
    });
}

void bind_convolution(nb::module_& module) {
    module.def(
        "convolution",
        [](HostArray<const float, 4> input, HostArray<const float, 4> weights, HostArray<const float, 1> bias,
           HostArray<float, 4> output, float slope) {
            const size_t from = input.shape(0), side = output.shape(0), batch = input.shape(2), inputs = input.shape(3);
            const size_t outputs = bias.size(), taps = weights.shape(0);
            require(input.size() && outputs && from <= kLargestSide, "an array is empty or too large");
            require(input.shape(1) == from && has_shape(output, {side, side, batch, outputs}) &&
                        (side == from || side == 2 * from || 2 * side == from) && batch % kBatchMultiple == 0 &&
                        outputs % kOutputMultiple == 0,
                    "the maps don't match");
            const bool tiled = side == from && side % kTile == 0 && inputs % kPanel == 0;
            require((taps == 9 || (tiled && taps == kWindow * kWindow)) &&
                        has_shape(weights, {taps, outputs / kPanel, inputs, kPanel}),
                    "the weights don't match");
            nb::gil_scoped_release unlocked;
            run_cpu(Convolution{input.data(), weights.data(), bias.data(), output.data(), int(from), int(side),
                                int64_t(batch), int64_t(inputs), int64_t(outputs), taps != 9, slope});
        },
        exact("input"), exact("weights"), exact("bias"), exact("output"), nb::arg("slope"));
}

template <class T>
Squares<T> squares_of(const HostArray<const T, 2>& plane, const HostArray<const int64_t, 2>& corners, int size,
                      const std::array<double, 5>& p) {
    require(size > 0 && size_t(size) <= kLargestSide && corners.shape(1) == 2, "wrong size or corners");
    for (size_t i = 0; i < corners.size(); ++i) {
        const int64_t start = corners.data()[i];
        require(start >= 0 && start <= int64_t(plane.shape(i % 2)) - size, "a square lies outside the plane");
    }
    return {plane.data(), int64_t(plane.shape(1)), corners.data(), int64_t(corners.shape(0)), size,
            Packing{p[0], p[1], p[2], p[3], p[4]}};
}

template <class T> void bind_squares(nb::module_& module) {
    module.def(
        "shrink_squares",
        [](HostArray<const T, 2> plane, HostArray<const int64_t, 2> corners, int size, std::array<double, 5> packing,
           HostArray<float, 4> pixels, size_t channel, HostArray<bool, 1> valid) {
            const Squares<T> squares = squares_of(plane, corners, size, packing);
            const size_t count = corners.shape(0), channels = pixels.shape(1), small = pixels.shape(2);
            require(small && size % small == 0 && channel < channels && valid.size() == count &&
                        has_shape(pixels, {count, channels, small, small}),
                    "wrong output size");
            nb::gil_scoped_release unlocked;
            shrink(squares, int(size / small), pixels.data() + channel * small * small, channels * small * small, valid.data());
        },
        exact("plane"), exact("corners"), nb::arg("size"), nb::arg("packing"), exact("pixels"), nb::arg("channel"),
        exact("valid"));
    if constexpr (std::is_integral_v<T>) {
        module.def(
            "square_moments",
            [](HostArray<const T, 2> plane, HostArray<const int64_t, 2> corners, int size, std::array<double, 5> packing,
               HostArray<double, 2> out) {
                const Squares<T> squares = squares_of(plane, corners, size, packing);
                require(has_shape(out, {corners.shape(0), 3}), "wrong output size");
                nb::gil_scoped_release unlocked;
                moments(squares, out.data());
            },
            exact("plane"), exact("corners"), nb::arg("size"), nb::arg("packing"), exact("out"));
    }
}

template <class T> void bind_ward(nb::module_& module, const char* name) {
    using Chain = WardChain<T>;
    nb::class_<Chain>(module, name)
        .def(
            "__init__",
            [](Chain* self, HostArray<const T, 2> points, double scale) {
                require(points.shape(0) > 1 && points.shape(0) < (1 << 24) && points.shape(1), "too few or too many points");
                new (self) Chain(points.data(), int(points.shape(0)), int64_t(points.shape(1)), scale);
            },
            exact("points"), nb::arg("scale"), nb::keep_alive<1, 2>())
        .def_ro("needs_products", &Chain::needs_products)
        .def(
            "add_products",
            [](Chain& self, HostArray<const float, 2> products, size_t top, size_t left, float error) {
                const size_t rows = products.shape(0), columns = products.shape(1), count = self.count();
                require(self.needs_products && top < count && left <= top && top + rows <= count &&
                            (top == left ? rows == columns : left + columns <= top),
                        "the block lies outside the lower triangle");
                nb::gil_scoped_release unlocked;
                self.add_products(products.data(), int(top), int(rows), int(left), int(columns), error);
            },
            exact("products"), nb::arg("top"), nb::arg("left"), nb::arg("error"))
        .def(
            "merge",
            [](Chain& self, int most) {
                while (most-- > 0 && self.clusters() > 1) self.merge_next();
                return self.clusters();
            },
            Unlocked())
        .def(
            "write_linkage",
            [](Chain& self, HostArray<double, 2> out) {
                require(self.clusters() == 1 && has_shape(out, {size_t(self.count() - 1), 4}), "wrong output size");
                nb::gil_scoped_release unlocked;
                self.write_linkage(out.data());
            },
            exact("out"));
}

}  // namespace

NB_MODULE(_native, module) {
    bind_nearest_centroid<float>(module);
    bind_nearest_centroid<double>(module);
    bind_restoration_loss(module);
    bind_dino_loss<float>(module);
    bind_dino_loss<Float16>(module);
    bind_dino_loss<BFloat16>(module);
    bind_convolution(module);
    bind_squares<uint16_t>(module);
    bind_squares<int16_t>(module);
    bind_squares<uint8_t>(module);
    bind_squares<int8_t>(module);
    bind_squares<float>(module);
    bind_ward<float>(module, "WardChain32");
    bind_ward<double>(module, "WardChain64");
    module.def("set_threads", [](int threads) { omp_set_num_threads(threads); });
    module.def("vector_bits", [] { return 8 * vector_bytes(); });
#ifdef CLOUDHPC_CUDA_ARCHS
    module.def("cuda_archs", [] { return std::vector<int>{CLOUDHPC_CUDA_ARCHS}; });
    module.def("kernels_run_on", kernels_run_on);
#else
    module.def("cuda_archs", [] { return std::vector<int>(); });
    module.def("kernels_run_on", [](int) { return false; });
#endif
}
