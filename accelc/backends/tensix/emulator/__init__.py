"""Runs Metalium kernels, checks them and models their time."""
