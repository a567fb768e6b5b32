"""A real Plone that only members may see, and a day of its readers and editors."""
