#include <halquant/halquant.hpp>
#include <iostream>
#include <vector>

int main() try {
  const std::vector<float> values{1.0F, -56.0F, 0.5F, 3.0F, 0.0F, 7.0F};
  const halquant::Tensor x(values.data(), HQ_F32, {2, 3});

  const halquant::Quantized shapes = halquant::quantize_outputs(x);  // e4m3, a scale for each row
  std::vector<uint8_t> codes(shapes.codes.bytes());
  std::vector<float> scales(shapes.scales.bytes() / sizeof(float));
  halquant::quantize(halquant::Context(), x,
                     {shapes.codes.over(codes.data()), shapes.scales.over(scales.data())});
  std::cout << "scales: " << scales[0] << ' ' << scales[1] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
