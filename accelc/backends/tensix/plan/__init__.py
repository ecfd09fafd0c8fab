"""The Tensix planner: from legalised IR to phases, and from phases to launches."""
