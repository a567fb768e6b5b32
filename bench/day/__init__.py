"""The parts of the `day` section: two real sites, a seeded day of visits, and its replay."""
