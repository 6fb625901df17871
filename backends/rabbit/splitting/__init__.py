"""Branch and bound over neurons or inputs. Trusted for this alone: the parts cover the whole."""
