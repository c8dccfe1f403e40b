/* ONNX export: a weights file as one inference model, which takes `input` (F32, NCHW, 0 to 1, any
 * batch), standardises it, and gives `logits`. */
#ifndef WICK_IO_ONNX_H
#define WICK_IO_ONNX_H

#include "io/weights.h"

/* Writes atomically, and needs no device. A layer that has no ONNX form, or a model too large for
 * the format, is WICK_BAD_INPUT. */
wick_status wick_onnx_save(const wick_weights_info *info, const wick_safetensors *weights,
                           const char *path);

#endif
