"""The Open Inference Protocol's logic. `http/v2` and `grpc` only decode and encode its messages."""
