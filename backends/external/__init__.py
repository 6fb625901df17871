"""Provers that are other people's programs. Their proofs are trusted; their witnesses are not."""
