"""On CUDA, a kernel is taken only after it has agreed with its formula and proved faster."""
