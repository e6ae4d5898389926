// Every operator on more than 2^31 elements, in more than 4 GiB. The tensors repeat a small case
// down their rows, and so must the results. The period is no power of two, so an offset that wraps
// reads other values.
#include <algorithm>
#include <cstring>

#include "bench/harness/memory.h"
#include "tests/support/fixture.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;
using Bytes = std::vector<std::byte>;

constexpr int64_t kRows = 512;  // Whole words of packed scales, also when transposed.
constexpr int64_t kColumns = 384;
constexpr int64_t kRepeatsAPiece = 40;
constexpr int64_t kRepeats = 275 * kRepeatsAPiece;
static_assert(kRows * kColumns * kRepeats > int64_t{1} << 31);

// An operand that is `lines` lines, each of which is one line of the small operand many times over.
class Repeated {
 public:
  Repeated(const hq_tensor& small, const Shape& with_twice_the_rows, std::byte* memory)
      : tensor(small) {
    const auto grows = std::ranges::mismatch(with_twice_the_rows, tensor.sizes).in2 - tensor.sizes;
    size_t bytes = 0;
    EXPECT_EQ(hq_tensor_bytes(&small, &bytes), HQ_OK);
    period_.resize(bytes);
    harness::download(small.device, period_, small.data);
    if (grows < tensor.rank) {
      for (int64_t dim = 0; dim < grows; dim++) {
        lines_ *= tensor.sizes[dim];
        tensor.strides[dim] *= kRepeats;
      }
      tensor.sizes[grows] *= kRepeats;
      repeats_ = kRepeats;
    }
    tensor.data = memory;
  }

  int64_t bytes() const { return std::ssize(period_) * repeats_; }
  bool grows() const { return repeats_ > 1; }

  // With what the small operand held before its call.
  void fill(const Operand& small) const {
    for_each_piece(small.before ? small.before->data() : period_.data(),
                   [&](std::byte* at, Bytes& piece) {
                     if (is_output(small) && !small.before)
                       std::memset(piece.data(), 0xFF, piece.size());
                     harness::upload(tensor.device, at, piece);
                   });
  }

  int64_t wrong_pieces() const {
    int64_t wrong = 0;
    Bytes found;
    for_each_piece(period_.data(), [&](const std::byte* at, const Bytes& piece) {
      found.resize(piece.size());
      harness::download(tensor.device, found, at);
      wrong += std::memcmp(found.data(), piece.data(), piece.size()) != 0 ? 1 : 0;
    });
    return wrong;
  }

  hq_tensor tensor;

 private:
  template <typename Visit>
  void for_each_piece(const std::byte* period, const Visit& visit) const {
    const int64_t line_bytes = std::ssize(period_) / lines_;
    const int64_t together = lines_ > 1 ? repeats_ : std::min(repeats_, kRepeatsAPiece);
    Bytes piece(line_bytes * together);
    auto* at = static_cast<std::byte*>(tensor.data);
    for (int64_t line = 0; line < lines_; line++) {
      for (int64_t n = 0; n < together; n++) {
        std::memcpy(&piece[n * line_bytes], &period[line * line_bytes], line_bytes);
      }
      for (int64_t n = 0; n < repeats_; n += together, at += piece.size()) visit(at, piece);
    }
  }

  Bytes period_;
  int64_t lines_ = 1;
  int64_t repeats_ = 1;
};

float number_in(const hq_tensor& tensor) {
  float number = 0;
  harness::download(tensor.device, std::as_writable_bytes(std::span(&number, 1)), tensor.data);
  return number;
}

HQ_TARGET_SUITE(Huge);

TEST_P(Huge, EveryOperatorPast2To31ElementsAtFullSize) {
  if (!runs_largest_cases()) GTEST_SKIP() << "run scripts/test full";
  const harness::Memory memory(context.device, size_t{13} << 30);
  const std::vector<Case> cases = every_operator(HQ_BF16, {kRows, kColumns});
  const std::vector<Case> doubled = every_operator(HQ_BF16, {2 * kRows, kColumns});
  for (size_t n = 0; n < cases.size(); n++) {
    Trial small(context, cases[n]);
    check(small);

    std::vector<Repeated> operands;
    Tensors tensors;
    int64_t used = 0;
    for (const Operand& operand : doubled[n].operands) {
      Repeated& huge = operands.emplace_back(small.tensors.at(operand.name), operand.values.shape(),
                                             memory.data() + used);
      int64_t bytes = huge.bytes();
      if (operand.role == Role::kScratch && cases[n].describe_workspace) {
        ASSERT_EQ(cases[n].describe_workspace(tensors, &huge.tensor), HQ_OK);
        huge.tensor.data = memory.data() + used;
        bytes = std::max<int64_t>(bytes, huge.tensor.sizes[0] * int64_t{sizeof(float)});
      }
      used += reference::round_up(bytes, 256);
      ASSERT_LE(used, memory.size());
      huge.fill(cases[n].operands[operands.size() - 1]);
      tensors[operand.name] = huge.tensor;
    }
    ASSERT_EQ(cases[n].call(&context, tensors), HQ_OK) << hq_last_error();

    for (size_t k = 0; k < operands.size(); k++) {
      const Operand& operand = cases[n].operands[k];
      if (!is_result(operand)) continue;
      if (operands[k].grows() || operand.name != "dscale") {
        EXPECT_EQ(operands[k].wrong_pieces(), 0) << cases[n].label << ": " << operand.name;
      } else {
        // The gradient of the scale of a whole tensor. One repeat too few would be 9e-5 of it.
        const double each = number_in(small.tensors.at(operand.name));
        EXPECT_NEAR(number_in(operands[k].tensor) / each / kRepeats, 1, 2e-5) << cases[n].label;
      }
    }
  }
}

}  // namespace
