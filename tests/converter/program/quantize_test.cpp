// `halquant quantize` on files that it accepts.
#include <halquant/halquant.hpp>

#include "cli/checkpoint/safetensors.h"
#include "cli/io/text.h"
#include "tests/converter/program/fixture.h"

namespace cli_test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

std::string f32_bytes(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// The whole matrix in one library call, where the program works in bands.
Tensors converted(const std::string& name, const Stored& weight, hq_dtype dtype) {
  const uint64_t rows = weight.shape[0];
  const uint64_t columns = weight.shape[1];
  const halquant::Tensor x(weight.bytes.data(), dtype,
                           {static_cast<int64_t>(rows), static_cast<int64_t>(columns)});
  halquant::QuantizeOptions options;
  options.block = halquant::kBlock128x128;
  options.rule = HQ_RULE_MULTIPLY;
  const halquant::Quantized out = halquant::quantize_outputs(x, options);
  std::string codes(out.codes.bytes(), '\0');
  std::string scales(out.scales.bytes(), '\0');
  halquant::quantize(halquant::Context(), x,
                     {out.codes.over(codes.data()), out.scales.over(scales.data())}, options);
  return {{name, {"F8_E4M3", weight.shape, codes}},
          {name + "_scale_inv", {"F32", {(rows + 127) / 128, (columns + 127) / 128}, scales}}};
}

class Quantize : public ProgramTest {
 protected:
  // Gives the report.
  std::string convert(const Tensors& tensors, const std::string& before = "") const {
    write("in", file_with_tensors(tensors));
    const Outcome outcome = quantize("in out --overwrite", before);
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    return outcome.out;
  }

  void expect_same_as_library(hq_dtype dtype, uint64_t rows, uint64_t columns,
                              const std::string& before = "") const {
    const Stored weight = random_matrix(dtype, rows, columns);
    convert({{"fc.weight", weight}}, before);
    EXPECT_TRUE(read_tensors("out") == converted("fc.weight", weight, dtype))
        << weight.dtype << ' ' << rows << 'x' << columns;
  }
};

TEST_F(Quantize, GivesKnownCodesScaleAndError) {
  // The multiplier is 448 / 896. 34 becomes 17, which ties to 16: an error of 2 in 896.6.
  const std::string report = convert({{"fc.weight", {"F32", {1, 3}, f32_bytes({896, -2, 34})}}});
  const Tensors expected = {{"fc.weight", {"F8_E4M3", {1, 3}, "\x7E\xB8\x58"}},
                            {"fc.weight_scale_inv", {"F32", {1, 1}, f32_bytes({2})}}};
  EXPECT_EQ(read_tensors("out"), expected);
  EXPECT_THAT(report, ContainsRegex("fc.weight +F32 +1x3 +0.223%"));
  EXPECT_THAT(report, HasSubstr("MB/s"));
}

TEST_F(Quantize, ReportsTheErrorOfEachDtype) {
  const std::string report = convert({{"a.weight", random_matrix(HQ_F32, 300, 300)},
                                      {"b.weight", random_matrix(HQ_F16, 300, 300)},
                                      {"c.weight", random_matrix(HQ_BF16, 300, 300)},
                                      {"zero.weight", {"F32", {1, 2}, f32_bytes({0, 0})}}});
  // Three mantissa bits leave an RMS error near 2.6%.
  for (const std::string dtype : {" F32", " F16", " BF16"}) {
    EXPECT_THAT(report, ContainsRegex(dtype + " +300x300 +2\\.[5-7]"));
  }
  EXPECT_THAT(report, ContainsRegex("zero.weight .* 0.000%"));
}

TEST_F(Quantize, EqualsTheLibraryOnRaggedMatrices) {
  for (const hq_dtype dtype : {HQ_F32, HQ_F16, HQ_BF16}) {
    expect_same_as_library(dtype, 1, 1);
    expect_same_as_library(dtype, 129, 508);
  }
}

TEST_F(Quantize, EqualsTheLibraryAcrossBands) {
  expect_same_as_library(HQ_BF16, 4099, 2000);
  expect_same_as_library(HQ_F32, 130, 32768 + 131);
  expect_same_as_library(HQ_F16, 70001, 3);
}

TEST_F(Quantize, RunsOnTheGpuOrSaysWhyNot) {
  const halquant::Context gpu(halquant::cuda());
  if (const char* target = nullptr; hq_context_target(&gpu, &target) != HQ_OK) {
    const std::string reason = hq_last_error();
    write("in", file_with_tensors({{"fc.weight", random_matrix(HQ_F32, 2, 2)}}));
    const Outcome outcome = quantize("in out", "HALQUANT_TARGET=cuda");
    EXPECT_EQ(outcome.exit_code, 6);
    EXPECT_THAT(outcome.err, ContainsRegex("CUDA|cuda"));
    EXPECT_THAT(files(), ElementsAre("in"));
    GTEST_SKIP() << "only the refusal was tested: " << reason;
  }
  expect_same_as_library(HQ_BF16, 4099, 2000, "HALQUANT_TARGET=cuda");
}

TEST_F(Quantize, CopiesEverythingElse) {
  Tensors expected = {
      {"embed_tokens.weight", random_matrix(HQ_F32, 2100, 2100)},  // more than one buffer
      {"fc.bias", {"BF16", {3}, "abcdef"}},
      {"flags", {"BOOL", {3}, std::string("\1\0\1", 3)}},
      {"mask", {"F16", {1, 1}, std::string("\0\xFC", 2)}},  // -infinity, but no weight
      {"none.weight", {"F32", {0, 4}, ""}},
      {"step", {"I64", {}, "12345678"}},
  };
  Tensors input = expected;
  input["fc.weight"] = random_matrix(HQ_BF16, 3, 5);
  expected.merge(converted("fc.weight", input["fc.weight"], HQ_BF16));
  write("in", file_with_tensors(input, R"({"format":"pt","by":"Zoë"})"));

  const Outcome outcome = quantize("in out");
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_TRUE(read_tensors("out") == expected);
  const std::map<std::string, std::string> metadata = {{"format", "pt"}, {"by", "Zoë"}};
  EXPECT_EQ(cli::safetensors::read_header(cli::InputFile(path("out"))).metadata, metadata);
  EXPECT_THAT(outcome.out, ContainsRegex("embed_tokens.weight .* kept: embedding"));
  EXPECT_THAT(outcome.out, HasSubstr("1 converted, 6 kept"));
  EXPECT_THAT(files(), ElementsAre("in", "out"));
}

TEST_F(Quantize, NeedsFarLessMemoryThanTheTensor) {
  constexpr uint64_t kBytes = uint64_t{256} << 20;
  const std::string header = file_with_header(
      R"({"fc.weight":{"dtype":"F32","shape":[128,524288],"data_offsets":[0,268435456]}})");
  write("in", header);
  std::filesystem::resize_file(path("in"), header.size() + kBytes);
  const std::string limit = "ulimit -d " + std::to_string(kBytes / 2 / 1024) + "; HALQUANT_TARGET=";
  const Outcome outcome = quantize("in out --threads 1", limit);
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
}

TEST_F(Quantize, TakesAnyPathAndFollowsLinks) {
  write("blob", file_with_tensors({{"fc.weight", random_matrix(HQ_F32, 2, 2)}}));
  std::filesystem::create_symlink("blob", path("my 模型"));
  EXPECT_EQ(quantize("'my 模型' 'my 模型 fp8'").exit_code, 0);
  EXPECT_EQ(read_tensors("my 模型 fp8").size(), 2);
}

TEST_F(Quantize, PrintsNamesSafelyAndStoresThemUnchanged) {
  const std::string report = convert({{R"(\u001b[2J%s\n层.weight)", random_matrix(HQ_F32, 2, 2)}});
  EXPECT_THAT(report, HasSubstr(R"(\x1b[2J%s\x0a层.weight)"));
  EXPECT_TRUE(read_tensors("out").contains("\x1b[2J%s\n层.weight"));
}

TEST(Printable, EscapesControlsDirectionMarksAndBrokenText) {
  EXPECT_EQ(cli::printable("é\xC2\x9B\x7F"), R"(é\xc2\x9b\x7f)");
  EXPECT_EQ(cli::printable(std::string{'\xE2', '\x80', '\xAE'}), R"(\xe2\x80\xae)");
  EXPECT_EQ(cli::printable("\xFF-\xE5\xB1"), R"(\xff-\xe5\xb1)");
  EXPECT_EQ(cli::printable("\xC1\xA1\xED\xA0\x80"), R"(\xc1\xa1\xed\xa0\x80)");
  EXPECT_EQ(cli::quote(std::string(300, 'a')), '"' + std::string(200, 'a') + "...\"");
}

}  // namespace
}  // namespace cli_test
