"""The back end for CUDA: programs as Triton kernels."""
