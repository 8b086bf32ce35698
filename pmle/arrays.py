"""The array types used in annotations throughout."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

Array = NDArray[Any]
type Tensor = TensorVariable  # evaluated lazily, so naming it does not load PyTensor
