"""Cutting a tensor, joining tensors and asking for sizes."""
