"""Models made elsewhere: from an ONNX file and a sample of raw rows to graphs of our own."""
