"""The method of the RABBit paper, and the baselines that it is compared with."""
