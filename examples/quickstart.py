import numpy as np

import halquant

x = np.array([[1.0, -2.0, 0.5], [3.0, 0.0, 7.0]], dtype=np.float32)  # or a torch.Tensor
codes, scales = halquant.quantize(x, "e4m3")  # FP8 codes, and a scale for each row
print(halquant.dequantize(codes, scales, dtype="float32"))
