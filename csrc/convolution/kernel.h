// A 3 x 3 convolution with its bias and leaky ReLU, for inference on the CPU.
//
// Maps are (y, x, batch, channel), so each pixel is a matrix and the work is matrix products. Taps that
// fall on padding are skipped, and at stride 1 Winograd's F(4 x 4, 3 x 3) needs 36 products for 144.
#pragma once

#include <cstdint>

namespace cloudhpc {

constexpr int kPanel = 16;                               // output channels that are stored together
constexpr int kBatchMultiple = 8, kOutputMultiple = 32;  // what the widest vectors take at a time
constexpr int kTile = 4, kWindow = kTile + 2;

struct Convolution {
    const float* input;    // (input_side, input_side, batch, inputs)
    const float* weights;  // (taps, outputs / kPanel, inputs, kPanel)
    const float* bias;     // (outputs)
    float* output;         // (side, side, batch, outputs). Twice the input's side means a transposed convolution
    int input_side, side;
    int64_t batch, inputs, outputs;
    bool winograd;  // with kWindow^2 taps in place of 9
    float slope;
};

void run_cpu(const Convolution& job);

}  // namespace cloudhpc
