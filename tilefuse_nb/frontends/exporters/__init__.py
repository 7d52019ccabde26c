"""Models of JAX, PyTorch and ONNX, by way of their own exporters and IREE's input pipeline."""
