"""Run folders and checkpoints on disk. Nothing here imports Lightning."""
