"""Python semantics: the source rewriter, and the hooks that the rewritten code calls, traced or not."""
