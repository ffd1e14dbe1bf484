"""Exports of a generator as TorchScript and torch.export programs."""
