// Races Halide's autoschedulers against halquant's schedules, on this CPU:
//
//   halquant_autoschedulers [ROWS COLUMNS]
//
// They get an easier task than the kernels have: the same arithmetic, but one fixed shape of whole
// tiles, with no masks, strides or options.
#include <Halide.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/harness/runner.h"
#include "numerics/codecs.h"

namespace {

using namespace hq::gen;
using Halide::Buffer;
using Halide::Func;

struct Task {
  const char* op;
  int block_rows;     // 0 for no scales
  int block_columns;  // 0 for the whole row
};

constexpr Task kTasks[] = {{"encode", 0, 0},
                           {"quantize_1x128_multiply", 1, 128},
                           {"quantize_row_multiply", 1, 0},
                           {"quantize_128x128_multiply", 128, 128}};

Buffer<uint16_t> built_in_values(int columns, int rows) {
  Buffer<uint16_t> x(columns, rows);
  const std::vector<std::byte> period = harness::make_pattern(harness::Pattern::kValues, HQ_BF16);
  for (size_t at = 0; at < x.size_in_bytes(); at += period.size()) {
    std::memcpy(x.data() + at / 2, period.data(), std::min(period.size(), x.size_in_bytes() - at));
  }
  return x;
}

// A task with no schedule, and memory for its outputs.
struct Plain {
  Plain(const Task& task, const Halide::ImageParam& x, int columns, int rows) {
    const Halide::Var i("i");
    const Halide::Var y("y");
    const Codecs codecs({.f16 = true, .rounding = true});
    const Expr value = codecs.decode(HQ_BF16, x(i, y));
    Func codes("codes");
    if (task.block_rows == 0) {
      codes(i, y) = codecs.encode(HQ_E4M3, value);
      add_output(codes, columns, rows);
      return;
    }
    const int width = task.block_columns > 0 ? task.block_columns : columns;
    const int height = task.block_rows;
    const Halide::RDom block(0, width, 0, height);
    Func largest("largest");
    largest(i, y) = Halide::cast<int16_t>(0);
    largest(i, y) = max(largest(i, y), magnitude(x(i * width + block.x, y * height + block.y)));

    // The rule `multiply`.
    const Expr amax = codecs.decode(HQ_BF16, Halide::reinterpret<uint16_t>(largest(i, y)));
    Func factors("factors");
    factors(i, y) = select(!is_finite_float(amax), from_bits(u32(kNanBits)), amax == 0.F, 1.F,
                           min(448.F / amax, 0x1.FEp127F));
    const Expr factor = factors(i / width, y / height);
    codes(i, y) = codecs.encode(HQ_E4M3, value * factor, is_nan(factor));
    Func scales("scales");
    scales(i, y) = 1.F / factors(i, y);
    add_output(codes, columns, rows);
    add_output(scales, columns / width, rows / height);
  }

  void add_output(Func func, int columns, int rows) {
    func.set_estimates({{0, columns}, {0, rows}});
    func.output_buffer().dim(0).set_bounds(0, columns).dim(1).set_bounds(0, rows);
    funcs.push_back(func);
    outputs.emplace_back(func.type(), columns, rows);
  }

  std::vector<Func> funcs;
  std::vector<Buffer<>> outputs;
};

// How many times as long as halquant the autoscheduler's pipeline takes.
double race(const Task& task, const std::string& autoscheduler, Buffer<uint16_t>& values) {
  const int columns = values.width();
  const int rows = values.height();
  const auto cpu = harness::open_cpu();
  const Halide::Target target = Halide::get_host_target().with_feature(Halide::Target::StrictFloat);
  Halide::ImageParam x(Halide::UInt(16), 2, "x");
  x.set_estimates({{0, columns}, {0, rows}});
  x.set(values);
  Plain plain(task, x, columns, rows);
  Halide::Pipeline pipeline(plain.funcs);
  pipeline.apply_autoscheduler(
      target, {autoscheduler, {{"parallelism", std::to_string(cpu->context().threads)}}});
  Halide::Realization theirs(plain.outputs);

  const harness::Workload workload{&harness::find_operator(task.op), HQ_BF16, {rows, columns}};
  harness::Arguments ours = workload.describe(halquant::kCpu);
  ours.inputs[0].tensor.data = values.data();
  std::vector<Buffer<uint8_t>> our_outputs;
  our_outputs.reserve(ours.outputs.size());
  for (halquant::Tensor& output : ours.outputs) {
    output.data = our_outputs.emplace_back(static_cast<int>(output.bytes())).data();
  }

  const harness::Device::Step steps[] = {[&] { pipeline.realize(theirs, target); },
                                         [&] { workload.op->run(cpu->context(), ours); }};
  cpu->time(steps);
  for (size_t n = 0; n < our_outputs.size(); n++) {
    if (std::memcmp(our_outputs[n].data(), plain.outputs[n].data(), our_outputs[n].width()) != 0) {
      throw std::runtime_error("its bytes differ");
    }
  }
  std::vector<double> ratios(7);
  for (double& ratio : ratios) {
    const std::vector<double> seconds = cpu->time(steps);
    ratio = seconds[0] / seconds[1];
  }
  return harness::median(ratios);
}

}  // namespace

int main(int argc, char** argv) try {
  const int rows = argc == 3 ? std::stoi(argv[1]) : harness::kLargeShape.rows;
  const int columns = argc == 3 ? std::stoi(argv[2]) : harness::kLargeShape.columns;
  if ((argc != 1 && argc != 3) || std::min(rows, columns) <= 0 || (rows | columns) % 128 != 0) {
    throw std::invalid_argument("give no arguments, or rows and columns that are multiples of 128");
  }
  Buffer<uint16_t> values = built_in_values(columns, rows);
  std::printf("%-16s %-28s %s\n", "autoscheduler", "operator", "times as long as halquant");
  for (const std::string name : {"Mullapudi2016", "Li2018", "Adams2019"}) {
    std::string plugin = name;
    plugin[0] = static_cast<char>(std::tolower(plugin[0]));
    Halide::load_plugin(HALIDE_LIBRARY_DIR "/libautoschedule_" + plugin + ".so");
    for (const Task& task : kTasks) {
      std::printf("%-16s %-28s ", name.c_str(), task.op);
      try {
        std::printf("%.1f\n", race(task, name, values));
      } catch (const Halide::Error& error) {
        std::printf("failed: %s\n", error.what());
      }
      std::fflush(stdout);
    }
  }
  return EXIT_SUCCESS;
} catch (const Halide::Error& error) {
  std::fprintf(stderr, "halquant_autoschedulers: %s\n", error.what());
  return EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "halquant_autoschedulers: %s\n", error.what());
  return EXIT_FAILURE;
}
