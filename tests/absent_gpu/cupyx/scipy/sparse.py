import cupy
import scipy.sparse


class csr_matrix:
    def __init__(self, parts, shape):
        self._host, self.shape = scipy.sparse.csr_matrix(parts, shape=shape), shape
        self.data, self.indices, self.indptr = parts

    def __matmul__(self, other):
        return cupy.asarray(self._host @ other)

    def diagonal(self):
        return cupy.asarray(self._host.diagonal())
