from widerank.scratch import scratch_folder

__all__ = ["scratch_folder"]
