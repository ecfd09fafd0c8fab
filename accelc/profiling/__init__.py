"""Where the time and the memory go: profiles, their pages, and the capacity planner."""
