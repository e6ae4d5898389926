#include "tests/support/producer_inputs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <stdexcept>

#include "tests/reference/codec.h"
#include "tests/reference/producers.h"
#include "tests/reference/sum.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace support {
namespace {

using reference::Codec;
using reference::kRmsNormRun;

float inverse_rms_in_runs(const Array& row, size_t run) {
  std::vector<float> squares = row.values(0, row.count());
  for (float& value : squares) value *= value;
  return 1 / std::sqrt(reference::ordered_sum(squares, run) / static_cast<float>(squares.size()));
}

// A gate, and the two magnitudes of its SiLU that are to be told apart.
struct Question {
  uint32_t gate;
  float right;
  float wrong;
};

std::vector<Question> questions_about(const Codec& codec) {
  std::vector<Question> questions;
  for (uint32_t gate = 0; gate < 1 << 16; gate++) {
    const uint32_t magnitude = codec.encode(std::fabs(reference::silu(codec.decode(gate))));
    const float right = codec.decode(magnitude);
    if (!std::isfinite(right)) continue;
    questions.push_back({gate, right, codec.decode(magnitude + 1)});
    if (magnitude > 0) questions.push_back({gate, right, codec.decode(magnitude - 1)});
  }
  return questions;
}

class UpFinder {
 public:
  UpFinder(const Codec& values, const Codec& codes, float scale)
      : values_(values), codes_(codes), scale_(scale), ties_(codes.ties()) {
    std::erase_if(ties_, [&](float tie) { return tie > codes.largest(); });
  }

  // Tries the ups that take the product to each tie of the codes.
  std::optional<uint32_t> operator()(const Question& question) const {
    const float size = question.right == 0 ? question.wrong : question.right;
    for (const float tie : ties_) {
      const uint32_t nearest = values_.encode(std::min(tie * scale_ / size, values_.largest()));
      if (nearest == 0) continue;
      for (const uint32_t up : {nearest, nearest - 1, nearest + 1}) {
        const float right = scaled(question.right, up);
        const float wrong = scaled(question.wrong, up);
        if (right <= codes_.largest() && codes_.encode(right) != codes_.encode(wrong)) return up;
      }
    }
    return std::nullopt;
  }

 private:
  float scaled(float silu, uint32_t up) const {
    return values_.decode(values_.encode(silu * values_.decode(up))) * (1 / scale_);
  }

  const Codec& values_;
  const Codec& codes_;
  float scale_;
  std::vector<float> ties_;
};

}  // namespace

Array gamma_near_ties_of_y(const Array& h, float epsilon) {
  const std::vector<float> row = h.values(0, h.columns());
  const float rstd = reference::inverse_rms(row, epsilon);
  std::vector<float> ties = Codec::of(h.dtype() == HQ_F32 ? HQ_F16 : h.dtype()).ties();
  std::erase_if(ties, [](float tie) { return tie < 0.5F || tie > 4; });
  Random random(row.size());
  return around(HQ_F32, {h.columns()}, [&](int64_t i) {
    return row[i] == 0 ? 1 : double{ties[random.below(std::ssize(ties))]} / (row[i] * rstd);
  });
}

// Each level of the tree loses a square of just under half a step of the first one. Between runs
// these are kept.
Array row_that_shows_its_runs(hq_dtype dtype, int64_t width) {
  Random random(width);
  Array row(dtype, {width});
  for (int64_t i = 1; i < width; i++) {
    const bool is_lost = std::has_single_bit(static_cast<uint64_t>(i));
    row.set_value(i, is_lost ? 0.247F : 0x1p-13F * (3 + random.uniform()) / 2);
  }
  for (int first = 1024; first < 1440; first += 8) {
    row.set_value(0, static_cast<float>(first));
    const auto differs = [&](size_t run) {
      return inverse_rms_in_runs(row, run) != inverse_rms_in_runs(row, kRmsNormRun);
    };
    // Two runs are added as a tree would add them, so it takes three to tell.
    const auto terms = static_cast<size_t>(width);
    const size_t near = terms > 2 * kRmsNormRun ? 2 * kRmsNormRun : kRmsNormRun / 2;
    if (differs(reference::kQatRun) && (terms <= kRmsNormRun || differs(near))) return row;
  }
  throw std::logic_error("no row of this width shows its runs");
}

std::vector<SiluProbes> silu_probes(hq_dtype dtype, hq_dtype codes) {
  constexpr float kLinearGate = 32;  // whose SiLU is itself
  constexpr size_t kSegment = 16;
  const Codec& values = Codec::of(dtype);
  std::vector<Question> open = questions_about(values);
  std::vector<SiluProbes> all;
  // The first two span the exponents. The few ties of e2m1 need the others, which are e4m3 scales.
  for (const float scale :
       {1.F, 0x1p-8F, 1.125F, 1.375F, 1.625F, 1.875F, 0x1.8p-8F, 0x1.4p-7F, 0x1.Cp-7F}) {
    if (codes != HQ_E2M1X2 && all.size() == 2) break;
    const UpFinder find_up(values, Codec::of(codes), scale);
    std::vector<uint32_t> gates;
    std::vector<uint32_t> ups;
    const auto add = [&](uint32_t gate, uint32_t up) {
      if (gates.size() % kSegment == 0) {
        gates.push_back(values.encode(kLinearGate));
        ups.push_back(values.encode(Codec::of(codes).largest() * scale / kLinearGate));
      }
      gates.push_back(gate);
      ups.push_back(up);
    };
    std::erase_if(open, [&](const Question& question) {
      const std::optional<uint32_t> up = find_up(question);
      if (up) add(question.gate, *up);
      return up.has_value();
    });
    while (gates.size() % kSegment != 0) add(0, 0);
    if (!gates.empty())
      all.push_back({scale, Array::of_bits(dtype, gates), Array::of_bits(dtype, ups)});
  }
  if (!open.empty())
    throw std::logic_error(std::to_string(open.size()) + " errors of SiLU would not show");
  return all;
}

Array in_rows(const Array& segments, int64_t width) {
  const int64_t count = segments.count();
  Array rows(segments.dtype(), {reference::ceil_div(count, width), width});
  for (int64_t i = 0, end = rows.count(); i < end; i++) rows.set_bits(i, segments.bits(i % count));
  return rows;
}

}  // namespace support
