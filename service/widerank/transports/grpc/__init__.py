"""The Open Inference Protocol over gRPC. It needs the `grpc` extra.

It speaks HTTP/2 through jh2, on the worker's event loop. grpcio's server would hand over one call
at a time and keep the rest in a queue of its own. The scheduler would then never see an overload,
and would neither cut nor shed.
"""
