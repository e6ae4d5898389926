// Inputs under which the last bit of a producer's arithmetic shows in what it writes.
#pragma once

#include <vector>

#include "tests/support/case.h"

namespace support {

// An f32 gamma that takes the first row of the norm to the ties of the dtype of h.
Array gamma_near_ties_of_y(const Array& h, float epsilon);

// A row whose rstd would be another if its sum had the runs of QAT, and for a row of
// several runs also if those were half or twice as long.
Array row_that_shows_its_runs(hq_dtype dtype, int64_t width);

// Gates and ups in segments of 16. The first product of a segment is `scale` times the largest
// code, and no other is larger, so any block of whole segments measures that scale.
struct SiluProbes {
  float scale;
  Array gates;
  Array ups;
};

// Each 16-bit gate with a finite SiLU, twice: under an up that makes the code change if the
// narrowed SiLU is one step too large, and under one for a step too small.
std::vector<SiluProbes> silu_probes(hq_dtype dtype, hq_dtype codes);

// Whole segments in rows of this width, of which the last is filled up with the first segments.
Array in_rows(const Array& segments, int64_t width);

}  // namespace support
