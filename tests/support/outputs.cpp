#include "tests/support/outputs.h"

#include <gtest/gtest.h>

#include "tests/support/guarded_tensor.h"

namespace support {

void expect_outputs_described(const Case& test_case, hq_device device, const Describe& describe) {
  SCOPED_TRACE(to_string(test_case));
  Tensors outputs;
  for (const Operand& operand : test_case.operands) {
    if (is_output(operand)) outputs[operand.name].data = &outputs;  // must become NULL
  }
  const hq_tensor input = tensor_of(test_case.operands.front(), device);
  ASSERT_EQ(describe(&input, outputs), HQ_OK) << hq_last_error();

  for (const Operand& operand : test_case.operands) {
    if (!is_output(operand)) continue;
    SCOPED_TRACE(operand.name);
    const hq_tensor& described = outputs.at(operand.name);
    EXPECT_EQ(described.data, nullptr);
    EXPECT_EQ(described.dtype, operand.values.dtype());
    EXPECT_EQ(described.device.type, device.type);
    EXPECT_EQ(described.device.index, device.index);
    EXPECT_EQ(Shape(described.sizes, described.sizes + described.rank), operand.values.shape());
    if (operand.values.count() == 0) continue;  // any strides will do
    EXPECT_EQ(Shape(described.strides, described.strides + described.rank), operand.strides);
  }
}

}  // namespace support
