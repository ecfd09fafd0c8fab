"""Programs that do what the published silicon measurements did. `benchmarks.tensix_model` runs them."""
