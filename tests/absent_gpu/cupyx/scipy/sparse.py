import cupy
import scipy.sparse


class csr_matrix:
    def __init__(self, parts, shape):
        self._host, self.shape = scipy.sparse.csr_matrix(parts, shape=shape), shape
        self.data, self.indices, self.indptr = parts

    @property
    def device(self):
        raise NotImplementedError  # as CuPy's does

    def get(self):
        return self._host

    def __matmul__(self, other):
        if not other.flags.f_contiguous:  # CuPy copies it into Fortran order
            cupy.allocate(other.nbytes)
        cupy.work(cupy.OPERATOR)
        return cupy.asarray(self._host @ other)

    def diagonal(self):
        return cupy.asarray(self._host.diagonal())
