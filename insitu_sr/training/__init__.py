"""The training loop, its datasets and recipes, and the fine-tuning of the default generator on a run."""
