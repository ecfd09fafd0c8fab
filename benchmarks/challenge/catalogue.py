"""All the problems, in the contest's order."""

from benchmarks.challenge import layers, original, products, transfers, variants

PROBLEMS = sorted(
    (problem for module in (original, layers, transfers, products) for problem in module.PROBLEMS),
    key=lambda problem: problem.id,
)
VARIANTS = [*variants.PROBLEMS, *transfers.VARIANTS, *products.VARIANTS]
