"""The strategies' names, apart from their code so that the command line can list them quickly."""

ALTERNS = (
    "crown",
    "alpha-crown",
    "alpha-beta-crown",
    "io",
    "racoon",
    "strong-bounding",
    "strong-branching",
    "paper",
)
