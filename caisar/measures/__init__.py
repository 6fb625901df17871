"""Certified accuracy and radii. They fill in library theories, and prove nothing themselves."""
