"""The native engine, which runs a decoded program. Only a cold cache imports these modules, and numba with them."""
