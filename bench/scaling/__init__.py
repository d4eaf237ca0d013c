"""Measures two threads against one, and simulates more cores from recorded task times."""
