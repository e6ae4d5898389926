// The schedule for SSE2, AVX2 and AVX-512.
#include "schedules/cpu/schedule.h"

namespace hq::gen {

std::unique_ptr<Schedule> x86_schedule(const ScheduleRequest& request) {
  const int float_lanes = request.target.natural_vector_size<float>();
  const bool has_avx2 = request.target.has_feature(Halide::Target::AVX2);
  const bool has_avx512 = request.target.has_feature(Halide::Target::AVX512_Skylake);
  const bool is_avx2 = has_avx2 && !has_avx512;
  // AVX2 needs two shuffles to cross a register: too many for all of a column map's parameters.
  const bool shuffles = has_avx512 || (has_avx2 && request.pattern != Pattern::kColumnMap);
  // An AVX-512 register of what the codec works in. AVX2 does best with two of its own.
  const int codec_lanes = request.encodes_in_bytes ? 64 : 32;
  // AVX-512 has the registers for a whole line of codes, which can then be streamed.
  const int line_lanes = has_avx512 ? 8 * kLineBytes / request.output_bits : 0;
  const cpu::CpuChoices choices{
      .lanes = has_avx2 ? std::max(codec_lanes, line_lanes) : 16,
      .float_lanes = float_lanes,
      .group = 8,
      .narrow_group = std::max(float_lanes, 8),
      // The hardware's own prefetching stops at every page.
      .stream_ahead = 2048,
      .runs = has_avx2 ? 4 : 1,
      .adds_eights = is_avx2,
      .divides_early = is_avx2,
      .shuffles_are_cheap = request.knobs->get("shuffle", shuffles ? 1 : 0, {0, 1}) != 0,
      // SSE2's steps along a row are long: written out, they gain little and compile slowly.
      .unrolls = has_avx2 || request.pattern == Pattern::kTile,
  };
  return cpu::schedule_for(request, choices);
}

}  // namespace hq::gen
