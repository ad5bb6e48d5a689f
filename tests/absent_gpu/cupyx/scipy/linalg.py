import cupy
import scipy.linalg


def solve_triangular(a, b, check_finite):
    return cupy.asarray(scipy.linalg.solve_triangular(a, b))
