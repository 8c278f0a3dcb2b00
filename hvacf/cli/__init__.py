"""Option parsing and terminal output.

Commands import what they run inside their functions, so that `--help` and option errors do not wait for Spark or torch.
"""
