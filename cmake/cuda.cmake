# The CUDA device.
