"""Small random SVMs of every kernel."""

import numpy as np

from caisar.models.ovo_model import Svm
from caisar.nir.evaluate import values
from caisar.nir.kernel import LinearKernel, PolynomialKernel, RbfKernel

KERNELS = {
    "linear": LinearKernel,
    "affine": lambda vectors: PolynomialKernel(vectors, 0.7, 1, 0.5),
    "square": lambda vectors: PolynomialKernel(vectors, 0.7, 2, 0.5),
    "cube": lambda vectors: PolynomialKernel(vectors, 0.5, 3, -0.1),
    "sixth": lambda vectors: PolynomialKernel(vectors, 0.3, 6, 1.0),
    "wide": lambda vectors: RbfKernel(vectors, 0.3),
    "narrow": lambda vectors: RbfKernel(vectors, 4.0),
}


def random_svm(rng, kernel, inputs=3, classes=3, each=4, steps=()):
    """Its intercepts put every duel's boundary through the cube [-1, 1]."""
    total = classes * each
    kernel = KERNELS[kernel](rng.uniform(-1, 1, (total, inputs)))
    coefficients = rng.normal(size=(classes - 1, total))

    def svm(intercepts):
        names = tuple("abcdefghijklmnopqrstuvwxyz"[:classes])
        return Svm(kernel, names, (each,) * classes, coefficients, intercepts, inputs, steps)

    unbiased = svm(np.zeros(classes * (classes - 1) // 2))
    return svm(-np.median(values([unbiased.duels()], rng.uniform(-1, 1, (33, inputs)))[0], axis=0))
