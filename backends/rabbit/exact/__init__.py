"""A complete decision procedure in rationals, for the ties that no float margin can settle."""
