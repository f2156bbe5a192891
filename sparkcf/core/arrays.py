"""Names for the array types, so that a signature says what an array holds."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[Any]
Strings: TypeAlias = NDArray[Any]  # dtype object
Sparse: TypeAlias = Any  # scipy.sparse.csr_matrix, which ships no types
