"""Phases for work that is mostly movement: gathers of single elements, butterfly networks and stencil loops."""
