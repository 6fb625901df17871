"""The operations that the library marks `[@primitive:name]`. The rest is in the language."""

from caisar.spec_lang.primitives import arithmetic, datasets, models, vectors

PRIMITIVES = arithmetic.TABLE | vectors.TABLE | models.TABLE | datasets.TABLE
