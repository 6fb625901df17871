"""The RABBit prover: attack, reduce, branch, and reason across executions."""
