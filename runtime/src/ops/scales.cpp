#include "ops/scales.h"

#include "arguments.h"
#include "status.h"

namespace hq {

Block read_block(const char* name, hq_block block) {
  if (block.rows == 1 && block.columns == HQ_WHOLE_ROW) return Block::kWholeRow;
  if (block.rows == 1 && block.columns == kTileSide) return Block::k1x128;
  if (block.rows == kTileSide && block.columns == kTileSide) return Block::k128x128;
  fail(HQ_ERROR_VALUE, name, " is ", block.rows, 'x', block.columns,
       "; it must be a whole row, 1x128 or 128x128");
}

void check_values_rank(const char* name, const hq_tensor& values, Block block) {
  check_rank(name, values, block == Block::k128x128 ? 2 : 1);
}

Shape scales_shape(const hq_tensor& values, Block block) {
  Shape shape(values);
  shape.from_end(0) = block == Block::kWholeRow ? 1 : ceil_div(shape.from_end(0), kTileSide);
  if (block == Block::k128x128) shape.from_end(1) = ceil_div(shape.from_end(1), kTileSide);
  return shape;
}

hq_tensor read_scales(const hq_tensor& scales, const Shape& least, Block block) {
  if (block == Block::kWholeRow) {
    if (Shape(scales) == least) return scales;
    check_shape("scales", scales, least.without_last());
    hq_tensor result = scales;
    result.sizes[result.rank] = 1;
    result.strides[result.rank++] = 0;
    return result;
  }
  bool fits = scales.rank == least.rank();
  for (int dim = 0; fits && dim < least.rank(); dim++) {
    const bool may_be_padded = dim >= least.rank() - 2;
    fits = may_be_padded ? scales.sizes[dim] >= least[dim] : scales.sizes[dim] == least[dim];
  }
  if (!fits) {
    fail(HQ_ERROR_VALUE, "scales has shape ", Shape(scales), "; it must be ", least,
         ", or larger in its last two dimensions");
  }
  return scales;
}

}  // namespace hq
