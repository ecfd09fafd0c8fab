"""Partitioning."""
