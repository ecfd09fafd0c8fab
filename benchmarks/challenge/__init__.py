"""The 73 problems of the MN-Core Challenge, each an ordinary kernel, and variants of them."""
