"""The array types used in annotations throughout, and the product of batches of matrices."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

Array = NDArray[Any]
type Tensor = TensorVariable  # evaluated lazily, so naming it does not load PyTensor


def batch_product(left: Array, right: Array) -> Array:
    """One large product rather than many small ones, where the whole batch shares `right`."""
    if len(right) > 1:
        return left @ right
    batch, count, inner = left.shape
    return (left.reshape(batch * count, inner) @ right[0]).reshape(batch, count, right.shape[-1])
